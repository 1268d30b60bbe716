"""Values that change with t, the number of environment steps taken.

t comes from the train state, so a schedule never restarts between calls of `train`.
"""

from collections.abc import Callable
from typing import Annotated, Any

import jax
import jax.numpy as jnp

from pgjax.core import checks
from pgjax.core.checks import NonNegative, Positive
from pgjax.core.config import Config
from pgjax.core.counter import Counter


class Schedule(Config):
    """Moves from `start` towards `end`; `steps` sets the pace."""

    start: NonNegative
    end: NonNegative
    steps: Positive

    def remaining(self, progress: jax.Array) -> jax.Array:
        """The share of `start − end` that is left at `progress` = t / steps."""
        raise NotImplementedError

    def __call__(self, t: Any) -> jax.Array:
        share = self.remaining(jnp.asarray(t, jnp.float32) / self.steps)
        return share * self.start + (1 - share) * self.end


class LinearSchedule(Schedule):
    """end + (start − end) · max(0, 1 − t / steps)."""

    def remaining(self, progress: jax.Array) -> jax.Array:
        return jnp.maximum(0.0, 1 - progress)


class ExponentialSchedule(Schedule):
    """end + (start − end) · exp(−t / steps)."""

    def remaining(self, progress: jax.Array) -> jax.Array:
        return jnp.exp(-progress)


class InverseSchedule(Schedule):
    """end + (start − end) / (1 + t / steps)^power."""

    power: Positive = 1.0

    def remaining(self, progress: jax.Array) -> jax.Array:
        return (1 + progress) ** -self.power


def value_at(rate: Any, steps: Counter) -> jax.Array:
    """The value of a constant or a schedule after `steps` environment steps."""
    return jnp.asarray(rate(steps.to_float()) if callable(rate) else rate, jnp.float32)


def _scheduled(check: checks.Check) -> checks.Check:
    def check_rate(name: str, value: Any) -> Any:
        if isinstance(value, Schedule):
            check(f"{name}.start", value.start)
            check(f"{name}.end", value.end)
        return value if callable(value) else check(name, value)

    return check_rate


rate = _scheduled(checks.non_negative)
probability = _scheduled(checks.fraction)

# A number, a Schedule, or any function of t (an optax schedule, say).
Rate = Annotated[float | Callable[[Any], Any], rate]
Probability = Annotated[float | Callable[[Any], Any], probability]
