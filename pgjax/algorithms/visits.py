"""Rates that follow the visits to a state, and ways of exploring other than ε-greedy."""

from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.algorithms.base import Algorithm
from pgjax.algorithms.greedy import ActionValueLearner
from pgjax.core.checks import Finite, NonNegative, Positive
from pgjax.core.config import Config
from pgjax.core.errors import InputError, lookup
from pgjax.core.schedules import InverseSchedule, Rate, value_at
from pgjax.core.spec import Discrete
from pgjax.core.transition import Transition
from pgjax.ops.distributions import Categorical, Distribution, EpsilonGreedy
from pgjax.ops.host import is_traced
from pgjax.ops.rows import snapshot, with_row


class VisitSchedule(InverseSchedule):
    """end + (start − end) / (1 + n / steps)^power, where n counts the earlier visits.

    As `epsilon` it counts visits to the state, and as `learning_rate` updates of the table's
    entry. The defaults give 1, 1/2, 1/3, …; `steps=60` gives Russell and Norvig's 60 / (59 + n).
    """

    start: NonNegative = 1.0
    end: NonNegative = 0.0
    steps: Positive = 1.0

    def after(self, visits: Any) -> jax.Array:
        """The value after so many visits."""
        return super().__call__(visits)

    def __call__(self, t: Any) -> jax.Array:
        raise InputError("a VisitSchedule suits only a table's epsilon and learning_rate")


class Optimistic(Config):
    """Act greedily on f(Q, N) = `r_plus` if N < `n_e`, else Q (Russell and Norvig).

    `r_plus` must bound the return, which in general takes R_max / (1 − γ).
    """

    r_plus: Finite = 2.0
    n_e: NonNegative = 5.0

    def __call__(self, q_values: jax.Array, visits: jax.Array) -> jax.Array:
        return jnp.where(visits < self.n_e, self.r_plus, q_values)


class Softmax(Config):
    """Act with probabilities ∝ exp(Q / temperature). At zero temperature that is greedy."""

    temperature: Rate = 1.0


def _check_exploration(name: str, value: Any) -> Any:
    kinds = {"optimistic": Optimistic, "softmax": Softmax}
    if isinstance(value, str):
        return kinds[lookup(name, value, kinds)]()
    if not isinstance(value, Optimistic | Softmax | None):
        raise InputError(f"{name} must be Optimistic(...), Softmax(...) or None, not {value!r}")
    return value


class VisitCounter(Algorithm):
    """Keeps `state.visits`, `[S]` or `[S, A]`, if any field depends on it."""

    @property
    def counts_visits(self) -> bool:
        return any(isinstance(x, VisitSchedule | Optimistic) for x in self.fields().values())

    def no_visits(self, state: Any, *outputs: int) -> jax.Array | None:
        """The counts at the start, if they are needed."""
        if not self.counts_visits:
            return None
        if not isinstance(state.spec.observation, Discrete):
            raise InputError("VisitSchedule and Optimistic count visits, so need discrete states")
        return jnp.zeros((state.spec.num_states, *outputs), jnp.uint32)

    def visited(self, state: Any, step: Transition, counts: Any = True) -> Any:
        """The state with one more visit, if it `counts`."""
        visits = state.visits
        if visits is None:
            return state
        seen = step.action == jnp.arange(visits.shape[1]) if visits.ndim > 1 else True
        return state.replace(
            visits=with_row(visits, step.obs, snapshot(visits, step.obs) + (seen & counts))
        )

    def scheduled_fields(self) -> list[str]:
        # A rate that differs from state to state has no one value to log.
        names = super().scheduled_fields()
        return [name for name in names if not isinstance(getattr(self, name), VisitSchedule)]


class Explorer(VisitCounter, ActionValueLearner):
    """Explores ε-greedily or, in its place, as `exploration` says."""

    exploration: Annotated[Any, _check_exploration] = None

    def validate(self) -> None:
        super().validate()
        is_default = is_traced(self.epsilon) or (
            not callable(self.epsilon) and np.isin(self.epsilon, (0, type(self).epsilon)).all()
        )
        if self.exploration is not None and not is_default:
            raise InputError("exploration takes the place of epsilon; set only one of them")

    def scheduled_fields(self) -> list[str]:
        names = super().scheduled_fields()
        return [name for name in names if name != "epsilon" or self.exploration is None]

    def behaviour(self, state: Any, obs: Any) -> Distribution:
        q_values = self.q_values(state, obs)
        if isinstance(self.exploration, Optimistic):
            return EpsilonGreedy(self.exploration(q_values, state.visits[obs]))
        if isinstance(self.exploration, Softmax):
            temperature = jnp.maximum(value_at(self.exploration.temperature, state.steps), 1e-20)
            return Categorical((q_values - q_values.max(-1, keepdims=True)) / temperature)
        if isinstance(self.epsilon, VisitSchedule):
            return EpsilonGreedy(q_values, self.epsilon.after(state.visits[obs].sum(-1)))
        return EpsilonGreedy(q_values, value_at(self.epsilon, state.steps))
