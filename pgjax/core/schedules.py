"""Values that change with t, the number of environment steps taken.

t comes from the train state, so a schedule never restarts between calls of `train`.
"""

from collections.abc import Callable
from typing import Annotated

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from pgjax.core import checks
from pgjax.core.checks import NonNegative, Positive
from pgjax.core.config import Config
from pgjax.core.counter import Counter
from pgjax.core.errors import InputError


class Schedule(Config):
    """Moves from `start` towards `end`; `steps` sets the pace."""

    start: NonNegative
    """The value at t = 0."""
    end: NonNegative
    """The value that it tends to."""
    steps: Positive
    """The time scale, in environment steps."""

    def remaining(self, progress: jax.Array) -> jax.Array:
        """The share of `start − end` that is left at `progress` = t / steps."""
        raise NotImplementedError

    def __call__(self, t: ArrayLike) -> jax.Array:
        share = self.remaining(jnp.asarray(t, jnp.float32) / self.steps)
        return share * self.start + (1 - share) * self.end


class LinearSchedule(Schedule):
    """end + (start − end) · max(0, 1 − t / steps).

    >>> float(pg.LinearSchedule(1.0, 0.0, 100)(25))
    0.75
    """

    def remaining(self, progress: jax.Array) -> jax.Array:
        return jnp.maximum(0.0, 1 - progress)


class ExponentialSchedule(Schedule):
    """end + (start − end) · exp(−t / steps)."""

    def remaining(self, progress: jax.Array) -> jax.Array:
        return jnp.exp(-progress)


class InverseSchedule(Schedule):
    """end + (start − end) / (1 + t / steps)^power."""

    power: Positive = 1.0
    """How quickly it falls."""

    def remaining(self, progress: jax.Array) -> jax.Array:
        return (1 + progress) ** -self.power


class VisitSchedule(InverseSchedule):
    """end + (start − end) / (1 + n / steps)^power, where n counts the earlier visits.

    As `epsilon` it counts visits to the state, and as `learning_rate` updates of the table's
    entry. The defaults give 1, 1/2, 1/3, …; `steps=60` gives Russell and Norvig's 60 / (59 + n).
    """

    start: NonNegative = 1.0
    end: NonNegative = 0.0
    steps: Positive = 1.0

    def after(self, visits: ArrayLike) -> jax.Array:
        """The value after so many visits."""
        return super().__call__(visits)

    def __call__(self, t: ArrayLike) -> jax.Array:
        raise InputError("a VisitSchedule suits only a table's epsilon and learning_rate")


Scheduled = float | Callable[[jax.Array], ArrayLike]


def value_at(rate: Scheduled, steps: Counter) -> jax.Array:
    """The value of a constant or a schedule after `steps` environment steps."""
    return jnp.asarray(rate(steps.to_float()) if callable(rate) else rate, jnp.float32)


def _scheduled(check: checks.Check) -> checks.Check:
    def check_rate(name: str, value: object) -> object:
        if isinstance(value, Schedule):
            check(f"{name}.start", value.start)
            check(f"{name}.end", value.end)
        return value if callable(value) else check(name, value)

    return check_rate


rate = _scheduled(checks.non_negative)
probability = _scheduled(checks.fraction)

optional_rate = checks.optional(rate)

Rate = Annotated[Scheduled, rate]
"""A number from 0, a schedule, or any function of the environment steps taken."""
OptionalRate = Annotated[Scheduled | None, optional_rate]
Probability = Annotated[Scheduled, probability]
"""As `Rate`, from 0 to 1."""
