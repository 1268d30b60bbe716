"""Tabular Q-learning."""

from typing import Any

import jax
import jax.numpy as jnp

from pgjax.algorithms.collecting import RolloutAlgorithm
from pgjax.algorithms.greedy import ActionValueLearner
from pgjax.core.checks import Finite
from pgjax.core.env import Env
from pgjax.core.keys import Key
from pgjax.core.schedules import Probability, value_at
from pgjax.core.spec import Discrete
from pgjax.core.state import Metrics
from pgjax.core.transition import Transition
from pgjax.ops.returns import td_target


class QLearning(ActionValueLearner, RolloutAlgorithm, name="q-learning"):
    """Q-learning on a table `state.params [S, A]` (Watkins 1989; Sutton and Barto, section 6.5).

        Q(s, a) += α (r + γ max Q(s′, ·) − Q(s, a))

    A batch's transitions are applied one after another.
    """

    observation_spaces = (Discrete,)

    learning_rate: Probability = 0.1
    initial_value: Finite = 0.0

    def setup(self, state: Any, key: Key, env: Env) -> Any:
        shape = state.spec.num_states, state.spec.num_actions
        return state.replace(params=jnp.full(shape, self.initial_value, jnp.float32))

    def q_values(self, state: Any, obs: Any) -> jax.Array:
        return state.params[obs]

    def update(self, state: Any, batch: Transition) -> tuple[Any, Metrics]:
        rate = value_at(self.learning_rate, state.steps)

        def learn(q: jax.Array, step: Transition) -> tuple[jax.Array, jax.Array]:
            target = td_target(step.reward, q[step.next_obs].max(), step.terminated, self.gamma)
            error = target - q[step.obs, step.action]
            return q.at[step.obs, step.action].add(rate * error), error

        q, errors = jax.lax.scan(learn, state.params, batch.flatten())
        return state.replace(params=q), {"td_error": jnp.abs(errors).mean()}
