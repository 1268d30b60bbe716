"""What the learners of action values share: they explore ε-greedily and are scored greedily."""

from typing import Any

import jax

from pgjax.algorithms.base import Algorithm
from pgjax.core.schedules import Probability, value_at
from pgjax.core.spec import Discrete
from pgjax.ops.distributions import Distribution, EpsilonGreedy


class ActionValueLearner(Algorithm):
    """A subclass writes `q_values`. Ties between actions are broken at random."""

    action_spaces = (Discrete,)

    epsilon: Probability = 0.1

    def q_values(self, state: Any, obs: Any) -> jax.Array:
        """Q(obs, ·), with shape `[..., A]`."""
        raise NotImplementedError

    def policy(self, state: Any, obs: Any) -> Distribution:
        return EpsilonGreedy(self.q_values(state, obs))

    def behaviour(self, state: Any, obs: Any) -> Distribution:
        return EpsilonGreedy(self.q_values(state, obs), value_at(self.epsilon, state.steps))

    def value(self, state: Any, obs: Any) -> jax.Array:
        return self.q_values(state, obs).max(-1)
