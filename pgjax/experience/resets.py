"""Starting the networks again from time to time, while replay stays (Nikishin et al. 2022)."""

from collections.abc import Callable
from typing import Protocol

import jax
import numpy as np

from pgjax.core.env import SpacesOnly, is_traced, strong
from pgjax.core.errors import InputError
from pgjax.core.state import TrainState
from pgjax.core.trees import Scalar, Tree

_FIELDS = ("params", "target_params", "opt_state")


class _Learner(Protocol):
    @property
    def setup(self) -> Callable[..., TrainState]: ...


def check_resets(period: Scalar | None, steps_per_iteration: int | None) -> None:
    """Refuse a period that leaves no time to learn."""
    if (
        period is not None
        and not is_traced(period)
        and np.any(period <= (steps_per_iteration or 1))
    ):
        raise InputError(f"reset_period must be over an iteration's {steps_per_iteration} steps")


def reset_periodically[State: TrainState](
    algo: _Learner, state: State, period: Scalar | None
) -> State:
    """In `update`: the state with fresh parameters and optimiser, once each `period` steps.

    That is in the first update after a multiple, so a run that ends on one ends trained.
    """
    if period is None:
        return state

    def fields(state: TrainState) -> dict[str, Tree]:
        return strong({name: x for name, x in vars(state).items() if name in _FIELDS})

    def fresh() -> dict[str, Tree]:
        return fields(algo.setup(state, state.spare_key(), SpacesOnly(state.spec)))

    now, before = state.steps_learned, state.steps_learned - state.pending
    is_due = now.to_float() // period > before.to_float() // period
    return state.replace(**jax.lax.cond(is_due, fresh, lambda: fields(state)))
