"""What the rollout actor-critics share: two networks, GAE, and the combined loss."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import struct

from pgjax.algorithms.collecting import RolloutAlgorithm
from pgjax.algorithms.neural import PolicyLearner, PolicyLoss
from pgjax.core.checks import Fraction, NonNegative, OptionalPositive
from pgjax.core.env import Env
from pgjax.core.keys import Key
from pgjax.core.spec import Spec
from pgjax.core.state import Metrics
from pgjax.core.transition import Transition, flattened, inert
from pgjax.experience.episodes import count_episodes
from pgjax.experience.rollout import next_values
from pgjax.ops import losses
from pgjax.ops.distributions import Distribution
from pgjax.ops.losses import PolicySample
from pgjax.ops.normalize import mean_weights, standardize
from pgjax.ops.returns import gae


class Samples(struct.PyTreeNode):
    """A rollout made ready for gradient steps: leading axis `[B]`."""

    policy: PolicySample
    value: jax.Array
    target: jax.Array
    discount: jax.Array
    """γ^t, where t counts from the start of the episode."""
    valid: Any = None


class GAEActorCritic(PolicyLearner, RolloutAlgorithm):
    """Minimises `loss` − entropy_coef · H(π) + value_coef · ½ (V − G^λ)² on separate networks."""

    loss: PolicyLoss = losses.score_loss
    gae_lambda: Fraction = 0.95
    entropy_coef: NonNegative = 0.01
    value_coef: NonNegative = 0.5
    max_grad_norm: OptionalPositive = 0.5
    normalize_advantages: bool = False
    discount_gradient: bool = False

    def setup(self, state: Any, key: Key, env: Env) -> Any:
        actor_key, critic_key = jax.random.split(key)
        actor, critic = self.actor(state.spec), self.critic(state.spec)
        params = {"actor": actor.init(actor_key), "critic": critic.init(critic_key)}
        return self.with_params(state, params)

    def value(self, state: Any, obs: Any) -> jax.Array:
        return self._value(state.params, state.spec, self.normalized(state, obs))

    def _value(self, params: Any, spec: Spec, obs: jax.Array) -> jax.Array:
        return self.critic(spec)(params["critic"], obs)[..., 0]

    def samples(self, state: Any, batch: Transition) -> Samples:
        """Advantages and value targets for a batch that `prepare` has normalised."""
        value = self._value(state.params, state.spec, batch.obs)
        next_value = next_values(
            lambda params, obs: self._value(params, state.spec, obs), state.params, batch, value
        )
        if batch.log_prob is None:
            policy = self.actor(state.spec)(state.params["actor"], batch.obs)
            batch = batch.replace(log_prob=policy.log_prob(batch.action))
        return flattened(self.advantages(batch, value, next_value))

    def advantages(self, batch: Transition, value: jax.Array, next_value: jax.Array) -> Samples:
        """Samples `[time, envs]`, given the values of `obs` and `next_obs`."""
        ends = batch.terminated, batch.cut
        advantage = gae(
            batch.reward, value, next_value, *ends, self.gamma, self.gae_lambda, hold=False
        )
        policy = PolicySample(batch.obs, batch.action, batch.log_prob, advantage)
        discount = self.gamma ** batch.episode_time()
        return Samples(policy, value, advantage + value, discount, batch.valid)

    def gradient(self, state: Any, episodes: Transition) -> Any:
        _, batch = self.prepare(state, inert(self.check_batch(state, episodes), state.spec))
        batch = batch if batch.valid is not None else batch.replace(valid=jnp.ones_like(batch.done))
        samples = self.samples(state, batch)
        weights = batch.valid.ravel() * (samples.discount if self.discount_gradient else 1.0)

        def gain(params: Any) -> jax.Array:
            policy = self.actor(state.spec)(params, samples.policy.obs)
            return -jnp.sum(weights * self.loss(policy, samples.policy, self))

        return optax.tree.scale(1 / count_episodes(batch), jax.grad(gain)(state.params["actor"]))

    def value_loss(self, value: jax.Array, samples: Samples) -> jax.Array:
        """The critic's loss for each sample."""
        return losses.squared_loss(value, samples.target)

    def objective(self, params: Any, spec: Spec, samples: Samples) -> tuple[jax.Array, Metrics]:
        """The loss to differentiate, and its parts."""
        obs = samples.policy.obs
        policy = self.actor(spec)(params["actor"], obs)
        return self.combined_loss(policy, self._value(params, spec, obs), samples)

    def combined_loss(
        self, policy: Distribution, value: jax.Array, samples: Samples
    ) -> tuple[jax.Array, Metrics]:
        """The objective, given the networks' outputs for these samples."""
        sample = samples.policy
        if self.normalize_advantages:
            sample = sample.replace(advantage=standardize(sample.advantage, samples.valid))
        weight = samples.discount if self.discount_gradient else 1.0
        log_ratio = policy.log_prob(sample.action) - sample.log_prob
        parts = {
            "policy_loss": weight * self.loss(policy, sample, self),
            "value_loss": self.value_loss(value, samples),
            "entropy": policy.entropy(),
            "approx_kl": 0.5 * log_ratio**2,
        }
        parts = optax.tree.scale(mean_weights(samples.valid), parts)
        total = parts["policy_loss"] + self.value_coef * parts["value_loss"]
        return jnp.mean(total - self.entropy_coef * parts["entropy"]), parts

    def gradient_step(self, state: Any, samples: Samples) -> tuple[Any, Metrics]:
        """One optimiser step on these samples; the metrics have one value a sample."""

        def objective(params: Any) -> tuple[jax.Array, Metrics]:
            return self.objective(params, state.spec, samples)

        grads, parts = jax.grad(objective, has_aux=True)(state.params)
        return self.descend(state, grads, lambda params: objective(params)[0]), parts
