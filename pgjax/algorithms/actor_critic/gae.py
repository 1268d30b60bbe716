"""What the rollout actor-critics share: two networks, GAE, and the combined loss."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from pgjax.algorithms.collecting import RolloutAlgorithm
from pgjax.algorithms.neural import PolicyLearner, PolicyLoss
from pgjax.core.checks import Fraction, NonNegative, OptionalPositive
from pgjax.core.env import Env
from pgjax.core.keys import Key
from pgjax.core.spec import Spec
from pgjax.core.state import Metrics
from pgjax.core.transition import Transition
from pgjax.ops import losses
from pgjax.ops.losses import PolicySample
from pgjax.ops.normalize import standardize
from pgjax.ops.returns import gae


class Samples(struct.PyTreeNode):
    """A rollout made ready for gradient steps: leading axis `[B]`."""

    policy: PolicySample
    value: jax.Array
    target: jax.Array
    discount: jax.Array
    """γ^t, where t counts from the start of the episode."""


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
        next_value = self._next_values(state, batch, value)
        ends = batch.terminated, batch.truncated
        advantage = gae(batch.reward, value, next_value, *ends, self.gamma, self.gae_lambda)
        log_prob = batch.log_prob
        if log_prob is None:
            actor = self.actor(state.spec)
            log_prob = actor(state.params["actor"], batch.obs).log_prob(batch.action)
        policy = PolicySample(batch.obs, batch.action, log_prob, advantage)
        samples = Samples(policy, value, advantage + value, self.gamma ** batch.episode_time())
        return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), samples)

    def _next_values(self, state: Any, batch: Transition, value: jax.Array) -> jax.Array:
        """V(next_obs). That is the next row's value except in a few rows, which are recomputed."""
        differs = batch.next_obs != jnp.roll(batch.obs, -1, 0)
        differs = differs.reshape(*value.shape, -1).any(-1) & ~batch.terminated

        def recompute(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            next_value, pending = carry
            row = jnp.argmax(pending)
            fresh = self._value(state.params, state.spec, batch.next_obs[row])
            return next_value.at[row].set(fresh), pending.at[row].set(False)

        start = jnp.roll(value, -1, 0), differs.any(1)
        return jax.lax.while_loop(lambda carry: carry[1].any(), recompute, start)[0]

    def value_loss(self, value: jax.Array, samples: Samples) -> jax.Array:
        """The critic's loss for each sample."""
        return losses.squared_loss(value, samples.target)

    def objective(self, params: Any, spec: Spec, samples: Samples) -> tuple[jax.Array, Metrics]:
        """The loss to differentiate, and its parts."""
        sample = samples.policy
        if self.normalize_advantages:
            sample = sample.replace(advantage=standardize(sample.advantage))
        policy = self.actor(spec)(params["actor"], sample.obs)
        weight = samples.discount if self.discount_gradient else 1.0
        log_ratio = policy.log_prob(sample.action) - sample.log_prob
        parts = {
            "policy_loss": weight * self.loss(policy, sample, self),
            "value_loss": self.value_loss(self._value(params, spec, sample.obs), samples),
            "entropy": policy.entropy(),
            "approx_kl": 0.5 * log_ratio**2,
        }
        total = parts["policy_loss"] + self.value_coef * parts["value_loss"]
        return jnp.mean(total - self.entropy_coef * parts["entropy"]), parts

    def gradient_step(self, state: Any, samples: Samples) -> tuple[Any, Metrics]:
        """One optimiser step on these samples; the metrics have one value a sample."""
        grads, parts = jax.grad(self.objective, has_aux=True)(state.params, state.spec, samples)
        return self.descend(state, grads), parts
