"""Refusing a budget in part of which nothing could be learnt."""

import jax
import numpy as np

from pgjax.algorithms.base import Algorithm
from pgjax.algorithms.wrappers.base import Wrapper
from pgjax.algorithms.wrappers.per_episode import PerEpisode
from pgjax.core.env import is_traced
from pgjax.core.errors import InputError
from pgjax.core.schedules import LinearSchedule, Schedule

_STEP_SIZES = ("learning_rate", "max_kl")
# A schedule may end a little early, as it does for a budget that was rounded up.
_LAST_SHARES = np.array([0.99, 0.995, 1.0])


def check_budget(algo: Algorithm, begun: int, steps: int) -> None:
    """Raise `InputError` if a step size has annealed to zero before `begun + steps`."""
    if isinstance(algo, PerEpisode):  # its budget is in episodes, of unknown length
        return
    if isinstance(algo, Wrapper):
        check_budget(algo.wrapped, begun, steps)
    for name in set(_STEP_SIZES).intersection(algo.scheduled_fields()):
        rate, times = getattr(algo, name), begun + _LAST_SHARES * steps
        if not callable(rate) or is_traced(rate):
            continue
        if isinstance(rate, LinearSchedule):  # most are, and need no compilation
            is_over = bool(np.any((rate.start > 0) & (rate.end == 0) & (rate.steps <= times[0])))
        elif isinstance(rate, Schedule) and type(rate).__module__ == Schedule.__module__:
            continue  # the others never reach their end
        else:
            with jax.ensure_compile_time_eval():
                values = [rate(np.float32(t)) for t in (*times, 0, times[0] / 100, times[0] / 2)]
            is_over = not is_traced(values) and not np.any(values[:3]) and bool(np.any(values))
        if is_over:
            raise InputError(
                f"{name} of {algo.name} has fallen to zero before step {begun + steps:,}, so the "
                f"last steps would learn nothing; give it a number or a longer schedule, as "
                f"pgjax.preset(name, env, steps={begun + steps}) does"
            )
