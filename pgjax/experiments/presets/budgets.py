"""Fitting settings that were written for one budget to another."""

from typing import Any

from pgjax.algorithms.base import Algorithm
from pgjax.core.config import Config
from pgjax.core.schedules import Schedule, VisitSchedule
from pgjax.experience.priorities import Prioritized

# Waits that are counted in steps, and the largest share of a budget that each may take.
_WAITS = {"learning_starts": 1 / 10, "target_update_period": 1 / 50}


def refitted[Own: Config](algo: Own, written_for: int, budget: int) -> Own:
    """`algo` with every schedule spanning the same share of `budget` as it did of `written_for`."""

    def fit(field: str, value: Any) -> Any:
        if isinstance(value, Algorithm | Prioritized):
            return refitted(value, written_for, budget)
        if isinstance(value, Schedule) and not isinstance(value, VisitSchedule):
            return value.replace(steps=value.steps * budget / written_for)
        if field in _WAITS and budget < written_for:
            return min(value, max(1, round(_WAITS[field] * budget)))
        return value

    if budget == written_for:
        return algo
    return algo.replace(**{field: fit(field, value) for field, value in algo.fields().items()})
