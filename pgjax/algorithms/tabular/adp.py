"""Adaptive dynamic programming: learn a model by counting, and solve it."""

from typing import Any

import jax
import jax.numpy as jnp

from pgjax.algorithms.models import ModelLearner
from pgjax.algorithms.passive import PassiveLearner
from pgjax.algorithms.temporal import TableState, in_order
from pgjax.algorithms.visits import Explorer, Optimistic
from pgjax.core.checks import MAX_SIZE, Finite, Size
from pgjax.core.env import Env
from pgjax.core.keys import Key
from pgjax.core.state import Metrics
from pgjax.core.transition import Transition

# A sweep that moves no value by this share of the largest has reached float32's rounding.
_SETTLED = 5e-7


class _Solver(ModelLearner):
    """Sweeps `state.params [S]` until it settles, at most `sweeps` times for each transition."""

    sweeps: Size = 10
    initial_value: Finite = 0.0

    def setup(self, state: Any, key: Key, env: Env) -> TableState:
        values = jnp.full(state.spec.num_states, self.initial_value, jnp.float32)
        return TableState.extend(state, params=values)

    def value(self, state: Any, obs: Any) -> jax.Array:
        return state.params[obs]

    def sweep(self, state: Any, values: jax.Array) -> jax.Array:
        """The values after one Bellman backup of every state."""
        return state.model.backup(values, self.gamma, self.initial_value).max(-1)

    def update(self, state: Any, batch: Transition) -> tuple[Any, Metrics]:
        state, forgotten = in_order(self.remember, state, batch)
        limit = min(self.sweeps * batch.reward.size, MAX_SIZE)

        def unsettled(carry: Any) -> jax.Array:
            values, change, count = carry
            return (count < limit) & (change > _SETTLED * jnp.abs(values).max())

        def sweep(carry: Any) -> Any:
            values = self.sweep(state, carry[0])
            return values, jnp.abs(values - carry[0]).max(), carry[2] + 1

        first = state.params, jnp.float32(jnp.inf), jnp.int32(0)
        values, change, _ = jax.lax.while_loop(unsettled, sweep, first)
        return state.replace(params=values), {"bellman_error": change, "forgotten": forgotten}


class PassiveADP(PassiveLearner, _Solver, name="passive-adp"):
    """The values of a given policy in the chain that has been observed (Russell and Norvig).

        V(s) = Σ P̂(s′|s) (r̂ + γ V(s′))

    The equations are solved again after every batch, starting from the last answer.
    """

    def setup(self, state: Any, key: Key, env: Env) -> TableState:
        model = self.empty_model(env, merge_actions=True)
        return super().setup(state, key, env).replace(model=model)

    def remember(self, state: Any, step: Transition) -> tuple[Any, jax.Array]:
        return super().remember(state, step.replace(action=0))


class ADP(_Solver, Explorer, name="adp"):
    """Active adaptive dynamic programming (Russell and Norvig).

        V(s) = max_a f(Σ P̂(s′|s, a) (r̂ + γ V(s′)), N(s, a))

    f changes nothing unless `exploration` is `Optimistic`, whose hope then spreads to the states
    that lead to untried actions. `epsilon=0` is the greedy agent, and `epsilon=VisitSchedule()`
    acts at random with chance 1 / N(s).
    """

    def setup(self, state: Any, key: Key, env: Env) -> TableState:
        visits = self.no_visits(state, state.spec.num_actions)
        return super().setup(state, key, env).replace(model=self.empty_model(env), visits=visits)

    def remember(self, state: Any, step: Transition) -> tuple[Any, jax.Array]:
        return super().remember(self.visited(state, step), step)

    def q_values(self, state: Any, obs: Any) -> jax.Array:
        return self.look_ahead(state, obs, self.initial_value)

    def sweep(self, state: Any, values: jax.Array) -> jax.Array:
        if not isinstance(self.exploration, Optimistic):
            return super().sweep(state, values)
        q_values = state.model.backup(values, self.gamma, self.initial_value)
        return self.exploration(q_values, state.visits).max(-1)
