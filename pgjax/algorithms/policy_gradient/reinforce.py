"""Monte Carlo policy gradient."""

from typing import Annotated, Any

import jax
import jax.numpy as jnp

from pgjax.algorithms.collecting import EpisodeAlgorithm
from pgjax.algorithms.neural import CriticLearner, PolicyLearner, PolicyLoss
from pgjax.core import checks
from pgjax.core.checks import NonNegative, Size
from pgjax.core.env import Env
from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.schedules import Rate
from pgjax.core.spec import batch_shape
from pgjax.core.state import Metrics
from pgjax.core.transition import Transition, inert
from pgjax.experience.episodes import count_episodes, sum_over_valid, sums_ahead
from pgjax.ops.losses import PolicySample, held, score_loss, squared_loss


class Reinforce(PolicyLearner, EpisodeAlgorithm, name="reinforce"):
    """REINFORCE (Williams 1992; Sutton and Barto, section 13.3).

        ∇J ≈ mean over episodes of Σ_t γ^t (G_t − b(s_t)) ∇log π(a_t|s_t)

    `baseline` is b, a function of one observation. All of a batch's terms use the policy that
    played it, so the estimate is unbiased. `discount_gradient=False` drops the factor γ^t.
    """

    loss: PolicyLoss = score_loss
    baseline: Annotated[Any, checks.optional(checks.function)] = None
    learning_rate: Rate = 1e-3
    entropy_coef: NonNegative = 0.0
    discount_gradient: bool = True
    num_envs: Size = 4

    def validate(self) -> None:
        super().validate()
        if self.baseline is not None and self.normalize_rewards:
            raise InputError("baseline is in the rewards' own units, so turn normalize_rewards off")

    def setup(self, state: Any, key: Key, env: Env) -> Any:
        return self.with_params(state, {"actor": self.actor(state.spec).init(key)})

    def baselines(self, state: Any, obs: jax.Array) -> jax.Array:
        """b(s) for `obs [B, ...]`."""
        if self.baseline is None:
            return jnp.zeros(len(obs), jnp.float32)
        values = jnp.asarray(jax.vmap(self.baseline)(obs), jnp.float32)
        if values.size != len(obs):
            raise InputError(f"baseline must return one number, not shape {values.shape[1:]}")
        return values.reshape(-1)

    def loss_gradients(self, state: Any, batch: Transition) -> tuple[Any, Metrics]:
        """The loss's gradient for each entry of `state.params`, and the loss's parts."""
        rewards = self.scaled(self.observe(state, batch), batch.reward)
        returns = sums_ahead(rewards, self.gamma, batch)

        def objective(params: Any, block: Any, valid: jax.Array) -> tuple[jax.Array, Metrics]:
            raw_obs, action, returns, time = block
            obs = self.normalized(state, raw_obs)
            policy = self.actor(state.spec)(params["actor"], obs)
            baseline = self.baselines(state.replace(params=params), raw_obs)
            log_prob = policy.log_prob(action)
            fixed = held((log_prob, returns - baseline), log_prob)
            weight = self.gamma**time if self.discount_gradient else 1.0
            parts = {
                "policy_loss": weight * self.loss(policy, PolicySample(obs, action, *fixed), self),
                "entropy": policy.entropy(),
            }
            total = parts["policy_loss"] - weight * self.entropy_coef * parts["entropy"]
            if "critic" in params:
                parts["value_loss"] = squared_loss(baseline, returns)
                total += parts["value_loss"]
            return jax.tree.map(lambda x: jnp.sum(x, where=valid), (total, parts))

        grads, parts = sum_over_valid(
            lambda *block: jax.grad(objective, has_aux=True)(state.params, *block),
            (batch.obs, batch.action, returns, batch.episode_time()),
            batch.valid,
        )
        episodes, steps = count_episodes(batch), batch.valid.sum()
        return jax.tree.map(lambda x: x / episodes, grads), {k: x / steps for k, x in parts.items()}

    def gradient(self, state: Any, episodes: Transition) -> Any:
        grads, _ = self.loss_gradients(state, inert(self.check_batch(state, episodes), state.spec))
        return jax.tree.map(jnp.negative, grads["actor"])

    def update(self, state: Any, batch: Transition) -> tuple[Any, Metrics]:
        grads, parts = self.loss_gradients(state, batch)
        return self.descend(self.observe(state, batch), grads), parts


class ReinforceBaseline(Reinforce, CriticLearner, name="reinforce-baseline"):
    """REINFORCE with a learned baseline (Sutton and Barto, section 13.4).

        δ_t = G_t − U(s_t),   θ += α Σ_t γ^t δ_t ∇log π(a_t|s_t),   ϑ += α_ϑ Σ_t δ_t ∇U(s_t)

    δ is formed before U learns from the episode, which keeps the estimate unbiased. With a
    `baseline` function as well, U is that function plus a learned correction.
    """

    def setup(self, state: Any, key: Key, env: Env) -> Any:
        actor_key, critic_key = jax.random.split(key)
        params = {"actor": self.actor(state.spec).init(actor_key)}
        return self.with_params(
            state, params | {"critic": self.critic(state.spec).init(critic_key)}
        )

    def baselines(self, state: Any, obs: jax.Array) -> jax.Array:
        learned = self.critic(state.spec)(state.params["critic"], self.normalized(state, obs))
        return super().baselines(state, obs) + learned[:, 0]

    def value(self, state: Any, obs: Any) -> jax.Array:
        space = state.spec.observation
        values = self.baselines(state, obs.reshape(-1, *space.shape))
        return values.reshape(batch_shape("obs", obs, space))
