"""Temporal-difference learning of state values."""

from typing import Any

import jax

from pgjax.algorithms.models import ModelLearner
from pgjax.algorithms.passive import TDRule
from pgjax.algorithms.temporal import TDLearner, in_order
from pgjax.algorithms.visits import Explorer
from pgjax.core.env import Env
from pgjax.core.keys import Key
from pgjax.core.state import Metrics
from pgjax.core.transition import Transition


class TD(TDRule, name="td"):
    """TD(λ) for a given policy, on a table `state.params [S]` (Sutton 1988).

        δ = r + γ V(s′) − V(s),  z ← ρ (γλ z + α 1(s)),  V += δ z

    Without `td_lambda` it is TD(0). `traces` may also be "replacing" or "true-online". ρ is 1
    unless there is a `behaviour_policy`.
    """


class ActiveTD(Explorer, TDLearner, ModelLearner, name="active-td"):
    """TD(0) values `state.params [S]`, and a learned model to act on them (Russell and Norvig).

        V(s) += α (r + γ V(s′) − V(s)),  Q(s, a) = Σ P̂(s′|s, a) (r̂ + γ V(s′))

    V is the value of the behaviour, so it nears the optimum only as exploration fades.
    """

    def setup(self, state: Any, key: Key, env: Env) -> Any:
        visits = self.no_visits(state, state.spec.num_actions)
        return super().setup(state, key, env).replace(model=self.empty_model(env), visits=visits)

    def q_values(self, state: Any, obs: Any) -> jax.Array:
        return self.look_ahead(state, obs, self.initial_value)

    def value(self, state: Any, obs: Any) -> jax.Array:
        return self.estimates(state, obs)

    def update(self, state: Any, batch: Transition) -> tuple[Any, Metrics]:
        state, forgotten = in_order(self.remember, state, batch)
        state, metrics = super().update(state, batch)
        return state, metrics | {"forgotten": forgotten}
