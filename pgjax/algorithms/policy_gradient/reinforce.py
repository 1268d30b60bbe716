"""Monte Carlo policy gradient."""

from typing import Any

import jax
import jax.numpy as jnp

from pgjax.algorithms.collecting import EpisodeAlgorithm
from pgjax.algorithms.neural import PolicyLearner, PolicyLoss
from pgjax.core.checks import NonNegative, Size
from pgjax.core.env import Env
from pgjax.core.keys import Key
from pgjax.core.schedules import Rate
from pgjax.core.state import Metrics
from pgjax.core.transition import Transition
from pgjax.experience.episodes import sum_over_valid
from pgjax.ops.losses import PolicySample, score_loss
from pgjax.ops.returns import discounted_returns


class Reinforce(PolicyLearner, EpisodeAlgorithm, name="reinforce"):
    """REINFORCE (Williams 1992; Sutton and Barto, section 13.3).

        ∇J ≈ mean over episodes of Σ_t γ^t G_t ∇log π(a_t|s_t)

    All of a batch's terms use the policy that played it, so the estimate is unbiased.
    `discount_gradient=False` drops the factor γ^t.
    """

    loss: PolicyLoss = score_loss
    learning_rate: Rate = 1e-3
    entropy_coef: NonNegative = 0.0
    discount_gradient: bool = True
    num_envs: Size = 4

    def setup(self, state: Any, key: Key, env: Env) -> Any:
        return self.with_params(state, {"actor": self.actor(state.spec).init(key)})

    def update(self, state: Any, batch: Transition) -> tuple[Any, Metrics]:
        state, batch = self.prepare(state, batch)
        returns = discounted_returns(
            jnp.where(batch.valid, batch.reward, 0), batch.done, self.gamma
        )
        time = batch.episode_time()

        def objective(params: Any, block: Any, valid: jax.Array) -> tuple[jax.Array, Metrics]:
            obs, action, returns, time = block
            policy = self.actor(state.spec)(params["actor"], obs)
            log_prob = jax.lax.stop_gradient(policy.log_prob(action))
            weight = valid * (self.gamma**time if self.discount_gradient else 1.0)
            loss = self.loss(policy, PolicySample(obs, action, log_prob, returns), self)
            entropy = policy.entropy()
            parts = {"policy_loss": jnp.sum(weight * loss), "entropy": jnp.sum(valid * entropy)}
            return jnp.sum(weight * (loss - self.entropy_coef * entropy)), parts

        grads, parts = sum_over_valid(
            lambda *block: jax.grad(objective, has_aux=True)(state.params, *block),
            (batch.obs, batch.action, returns, time),
            batch.valid,
        )
        episodes = jnp.maximum(jnp.sum(batch.valid & (time == 0)), 1)
        state = self.descend(state, jax.tree.map(lambda grad: grad / episodes, grads))
        return state, jax.tree.map(lambda total: total / batch.valid.sum(), parts)
