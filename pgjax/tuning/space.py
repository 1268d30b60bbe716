"""The axes of a search: the default ones, their checks, and Optuna's proposals along them."""

import contextlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import NamedTuple

import numpy as np

from pgjax.algorithms.base import Algorithm
from pgjax.core.errors import InputError
from pgjax.core.extras import imported
from pgjax.core.fields import ENV
from pgjax.core.schedules import Schedule
from pgjax.experiments.grid import Integer, LogUniform, Uniform, rounded

Axis = Uniform | Sequence[object]
Draw = dict[str, float]
"""On each axis, a number or the place of a listed value."""

_LAMBDA = Uniform(0.5, 1.0)
_RANGES: dict[str, Axis] = {
    "gamma": [0.9, 0.95, 0.98, 0.99, 0.995, 0.999],
    **dict.fromkeys(("gae_lambda", "q_lambda", "actor_lambda", "critic_lambda"), _LAMBDA),
    "expectile": Uniform(0.5, 0.95),
    "clip_eps": Uniform(0.1, 0.4),
    "entropy_coef": LogUniform(1e-5, 0.1),
    "exploration_noise": Uniform(0.05, 0.5),
}
# These go from a tenth of their present value to ten times it, but not past a limit.
_SCALED = dict.fromkeys(("critic_learning_rate", "max_kl", "tau"), 1.0) | {"learning_rate": 1.0}
_SCALED |= dict.fromkeys(("target_update_period", "init_temperature"), np.inf)
_SCALED |= dict.fromkeys(("noise_std", "simplex_size", "probe_size", "max_step"), np.inf)
_SCALED |= dict.fromkeys(("inverse_temperature", "value_weight", "prior_scale"), np.inf)
_SCALED |= dict.fromkeys(("actor_caution", "critic_caution"), np.inf)
_REDRAWS = 50


def default_space(algo: Algorithm) -> dict[str, Axis]:
    """The axes that `tune` takes if it is given none. None of them needs another compilation.

    >>> pg.default_space(pg.SAC())["tau"]
    LogUniform(low=0.0005, high=0.05)
    """
    space: dict[str, Axis] = {}
    for name, value in algo.fields().items():
        if isinstance(value, Algorithm):
            space |= {f"{name}.{axis}": x for axis, x in default_space(value).items()}
        elif name in _RANGES and isinstance(value, float):
            space[name] = _RANGES[name]
        elif name in _SCALED and (name, value) != ("tau", 1.0):
            limit = _SCALED[name]
            name, value = (
                (f"{name}.start", value.start) if isinstance(value, Schedule) else (name, value)
            )
            if isinstance(value, float) and value > 0:
                high = min(10 * value, max(limit, value))
                space[name] = LogUniform(rounded(value / 10), rounded(high))
    return space


class Seen(NamedTuple):
    """A setting that has been tried: its score after each number of rows that it was judged at."""

    draw: Draw
    scores: dict[int, float]
    is_complete: bool


class Space:
    """Axes as a task has read them."""

    def __init__(self, axes: Mapping[str, Axis]) -> None:
        self.axes = dict(axes)
        if of_env := [axis for axis in axes if axis.startswith(ENV)]:
            raise InputError(f"{of_env[0]} would choose the task; give tune several environments")

    def point(self, draw: Draw) -> dict[str, object]:
        """The values that a draw stands for."""
        return {
            name: draw[name] if isinstance(axis, Uniform) else axis[int(draw[name])]
            for name, axis in self.axes.items()
        }

    def at_shares(self, shares: Iterable[float]) -> Draw:
        """The draw that lies these shares of the way along the axes."""
        return {
            name: rounded(axis.quantile(float(share)))
            if isinstance(axis, Uniform)
            else min(int(share * len(axis)), len(axis) - 1)
            for (name, axis), share in zip(self.axes.items(), shares, strict=True)
        }

    def examples(self, name: str) -> Sequence[object]:
        """Every listed value of an axis, or some of a range's that include its ends."""
        axis = self.axes[name]
        if isinstance(axis, Integer):
            return list(dict.fromkeys(map(axis.quantile, (0, 1, 0.25, 0.5, 0.75))))
        if isinstance(axis, range):
            return list(dict.fromkeys((axis[0], axis[len(axis) // 2], axis[-1])))
        return [axis.low, axis.high] if isinstance(axis, Uniform) else axis

    def propose(
        self, count: int, seen: Sequence[Seen], seed: Sequence[int], allows: Callable[[Draw], bool]
    ) -> list[Draw]:
        """Up to `count` new draws: at random at first, and then by Optuna's TPE."""
        random = np.random.default_rng(seed)
        known, drawn = [x.draw for x in seen], list[Draw]()
        with _optuna() as optuna:
            kinds = {name: _distribution(optuna, axis) for name, axis in self.axes.items()}
            sampler = optuna.samplers.TPESampler(
                n_startup_trials=1,
                multivariate=True,
                constant_liar=False,
                seed=int(random.integers(2**31)),
            )
            study = optuna.create_study(sampler=sampler, direction="maximize")
            for draw, scores, is_complete in seen:
                # Optuna ranks a stopped trial below all that went further.
                state = optuna.trial.TrialState["COMPLETE" if is_complete else "PRUNED"]
                told = {"value": scores[max(scores)], "intermediate_values": scores}
                study.add_trial(
                    optuna.create_trial(state=state, params=draw, distributions=kinds, **told)
                )
            # The first batch has one draw in each of `count` equal parts of every axis.
            strata = random.permuted(np.tile(np.arange(count), (len(kinds), 1)), axis=1).T
            for turn in range(count * _REDRAWS):
                shares = random.random(len(kinds))
                if seen and turn < 2 * count:
                    draw = {
                        name: self._inside(name, x) for name, x in study.ask(kinds).params.items()
                    }
                else:
                    draw = self.at_shares(
                        (strata[turn] + shares) / count if turn < count else shares
                    )
                    draw = {name: self._inside(name, x) for name, x in draw.items()}
                if draw not in known + drawn and allows(draw):
                    drawn.append(draw)
                if len(drawn) == count:
                    break
        return drawn

    def _inside(self, name: str, value: float) -> float:
        axis = self.axes[name]
        return min(max(rounded(value), axis.low), axis.high) if isinstance(axis, Uniform) else value


@contextlib.contextmanager
def _optuna() -> Iterator[ModuleType]:
    """The library, without its chatter."""
    optuna = require_optuna()
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(
            action="ignore", category=optuna.exceptions.ExperimentalWarning
        ):
            yield optuna
    finally:
        optuna.logging.set_verbosity(verbosity)


def require_optuna() -> ModuleType:
    return imported("optuna", "tune", "tune")


def _distribution(optuna: ModuleType, axis: Axis) -> object:
    kinds = optuna.distributions
    if isinstance(axis, Integer):
        return kinds.IntDistribution(axis.low, axis.high, log=axis.log)
    if isinstance(axis, Uniform):
        return kinds.FloatDistribution(axis.low, axis.high, log=isinstance(axis, LogUniform))
    if isinstance(axis, range) or is_ordered(axis):
        return kinds.IntDistribution(0, len(axis) - 1)
    return kinds.CategoricalDistribution(range(len(axis)))


def is_ordered(values: Sequence[object]) -> bool:
    """Whether these are numbers that rise or fall, so that neighbours are alike."""
    numbers = [x for x in values if isinstance(x, int | float) and not isinstance(x, bool)]
    return list(values) in (sorted(numbers), sorted(numbers, reverse=True))
