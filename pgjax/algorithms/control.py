"""The update rules of Q-learning and Sarsa, which tables, linear features and Dyna share."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from pgjax.algorithms.temporal import TDLearner, TraceLearner
from pgjax.algorithms.visits import Explorer
from pgjax.core.checks import OptionalFraction
from pgjax.core.env import Env
from pgjax.core.keys import Key
from pgjax.core.spec import Spec
from pgjax.core.state import Metrics
from pgjax.core.transition import Transition


class ActionValues(Explorer, TDLearner):
    """Learns Q(s, ·)."""

    def outputs(self, spec: Spec) -> tuple[int, ...]:
        return (spec.num_actions,)

    def q_values(self, state: Any, obs: Any) -> jax.Array:
        return self.estimates(state, obs)


class QRule(ActionValues):
    """The successor is worth max Q(s′, ·)."""

    def next_value(self, state: Any, step: Transition) -> jax.Array:
        return self.estimates(state, step.next_obs).max()


class _Promised(struct.PyTreeNode):
    """A distribution from which an action may have been drawn already: `promise` − 1."""

    distribution: Any
    promise: jax.Array

    def sample(self, key: Key) -> jax.Array:
        return jnp.where(self.promise > 0, self.promise - 1, self.distribution.sample(key))

    def mode(self) -> jax.Array:
        return self.distribution.mode()

    def log_prob(self, action: Any) -> jax.Array:
        return self.distribution.log_prob(action)

    def entropy(self) -> jax.Array:
        return self.distribution.entropy()


class SarsaRule(ActionValues, TraceLearner):
    """The successor is worth Q(s′, a′) or, if `expected`, its mean under the behaviour.

    a′ is the batch's next action. Where the batch has none, it is drawn before the update, and
    `collect` then takes that very action.
    """

    expected: bool = False
    reward_learning_rate: OptionalFraction = None

    @property
    def maximizes(self) -> str:
        return "start_value" if self.reward_learning_rate is None else "average_reward"

    @property
    def remembers(self) -> bool:
        return False  # the memory holds only the action that exploration has promised

    def setup(self, state: Any, key: Key, env: Env) -> Any:
        average = None if self.reward_learning_rate is None else jnp.float32(0)
        return super().setup(state, key, env).replace(average_reward=average)

    def initial_memory(self, state: Any, count: int) -> Any:
        return None if self.expected else jnp.zeros(count, jnp.int32)

    def act(self, state: Any, obs: Any, memory: Any, explore: bool = False) -> tuple[Any, Any]:
        distribution, _ = super().act(state, obs, memory, explore)
        if memory is None or not explore:
            return distribution, memory
        return _Promised(distribution, memory), jnp.zeros_like(memory)

    def next_value(self, state: Any, step: Transition) -> jax.Array:
        if not self.expected:
            return self.estimate(state, step.next_obs, step.memory)
        behaviour: Any = self.behaviour(state, step.next_obs)
        return (behaviour.probs * self.estimates(state, step.next_obs)).sum()

    def error(self, state: Any, step: Transition) -> jax.Array:
        error = super().error(state, step)
        return error if state.average_reward is None else error - state.average_reward

    def after_step(self, state: Any, error: jax.Array) -> Any:
        if self.reward_learning_rate is None:
            return state
        return state.replace(
            average_reward=state.average_reward + self.reward_learning_rate * error
        )

    def update(self, state: Any, batch: Transition) -> tuple[Any, Metrics]:
        if not self.expected:
            state, next_action = self._next_actions(state, batch)
            batch = batch.replace(memory=next_action)
        state, metrics = super().update(state, batch)
        if state.average_reward is not None:
            metrics |= {"average_reward": state.average_reward}
        return state, metrics

    def _next_actions(self, state: Any, batch: Transition) -> tuple[Any, jax.Array]:
        state, key = state.next_key()
        drawn = self.behaviour(state, batch.next_obs).sample(key)
        follows = ~batch.done[:-1] & (True if batch.valid is None else batch.valid[1:])
        actions = jnp.concatenate([jnp.where(follows, batch.action[1:], drawn[:-1]), drawn[-1:]])
        running = state.running
        if batch.memory is not None and batch.next_obs.shape[1:] == running.obs.shape:
            is_here = (batch.next_obs[-1] == running.obs).reshape(len(running.obs), -1).all(-1)
            promise = jnp.where(is_here & ~batch.done[-1], drawn[-1] + 1, 0)
            state = state.replace(running=running.replace(memory=promise))
        return state, actions
