"""Tasks, and their expansion over a grid or a random search into settings."""

import dataclasses
import functools
import itertools
import math
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from pgjax.algorithms.base import Algorithm
from pgjax.core import checks, fields, text
from pgjax.core.checks import Finite, Positive
from pgjax.core.config import Config
from pgjax.core.env import Env
from pgjax.core.errors import InputError, lookup, once_each, quoted
from pgjax.core.fields import ENV
from pgjax.core.files import Arrays
from pgjax.core.state import TrainState
from pgjax.core.trees import Tree
from pgjax.envs.make import make
from pgjax.experiments.presets import preset, preset_steps

Label = bool | int | float | str

_REDRAWS = 200


class Uniform(Config):
    """A grid axis drawn at random between `low` and `high`."""

    low: Finite
    high: Finite

    def validate(self) -> None:
        if not self.low < self.high:
            raise InputError(f"low must be below high in {self!r}")

    def quantile(self, share: float) -> float:
        return self.low + share * (self.high - self.low)


class LogUniform(Uniform):
    """A grid axis whose logarithm is drawn at random."""

    low: Positive
    high: Positive

    def quantile(self, share: float) -> float:
        return self.low * (self.high / self.low) ** share


class Integer(Uniform):
    """A grid axis of whole numbers from `low` to `high`, both included, drawn at random."""

    low: int
    high: int
    log: bool = False
    """Whether the logarithm is what is uniform."""

    def validate(self) -> None:
        super().validate()
        if self.log and self.low < 1:
            raise InputError(f"low must be at least 1 in {self!r}")

    def quantile(self, share: float) -> int:
        ends = self.low - 0.5, self.high + 0.5
        value = (LogUniform if self.log else Uniform)(*ends).quantile(share)
        return min(max(round(value), self.low), self.high)


class Start(NamedTuple):
    """The stored agents that a task's runs begin with."""

    identity: str
    learned: Callable[[int, Tree], Arrays]
    """For a seed and a fresh state's shapes, the arrays that it takes over."""
    head: str
    """Their value head, which gives the outputs their meaning."""


@dataclasses.dataclass(frozen=True)
class Setting:
    """One point of a task's grid."""

    algo: Algorithm
    env: Env
    point: dict[str, object]


NO_ABLATION = "a search chooses over every axis; to ablate one, tune each value under its own name"


class Task:
    """One algorithm on one environment, over a grid.

    An algorithm's name stands for its preset, whose budget is then the default for `steps`.
    A grid maps fields (`gamma`, `network.hidden`, `env.gravity`) to lists of values, or to
    `Uniform` and `LogUniform`, which are drawn together `samples` times from `search_seed`.
    `name` and `env_name` label the results. Each value on an axis in `ablate` is shown as a method
    of its own, and the other axes are chosen over. By default the axes of flags are ablated.
    """

    def __init__(
        self,
        algo: Algorithm | str,
        env: object,
        steps: int | str | None = None,
        grid: Mapping[str, object] | None = None,
        samples: int | None = None,
        search_seed: int = 0,
        name: str | None = None,
        env_name: str | None = None,
        ablate: str | Sequence[str] | None = None,
    ) -> None:
        self.env = make(env)
        if isinstance(algo, str):
            steps = preset_steps(algo, self.env) if steps is None else steps
            algo = preset(algo, self.env, steps)
        if not isinstance(algo, Algorithm):
            raise InputError(f"algo must be an algorithm such as pgjax.PPO(), not {algo!r}")
        self.algo, self.steps = algo, checks.budget("steps", steps)
        self.name, self.env_name = name or algo.name, env_name or self.env.name
        self.chosen: dict[str, object] = {}
        """Values that an earlier sweep settled on, for the results to show."""
        self.start: Start | None = None
        self.parents: Path | None = None
        """The folder of the runs that it goes on from, with other values."""
        self.noted: dict[str, object] = {}
        """What a search adds to the records."""
        if not isinstance(grid, Mapping | None):
            raise InputError(f"grid must map fields to lists of values, not be {quoted(grid)}")
        axes = [(fields.find_in(algo, self.env, str(k)), v) for k, v in (grid or {}).items()]
        self.grid = once_each("grid axis", ((x.path, _axis(x, values)) for x, values in axes))
        self._drawn = [axis for axis, values in self.grid.items() if isinstance(values, Uniform)]
        if bool(self._drawn) != (samples is not None):
            raise InputError("samples goes with Uniform or LogUniform axes: give both or neither")
        self._samples = checks.size("samples", 1 if samples is None else samples)
        self.search_seed = checks.count("search_seed", search_seed)
        listed = {axis: x for axis, x in self.grid.items() if isinstance(x, list | range)}
        self.names_ablations = bool(ablate)
        if ablate is None:
            ablate = [axis for axis, x in listed.items() if {True, False} <= _flags(x)]
        named = [ablate] if isinstance(ablate, str) else ablate
        self.ablated = [lookup("listed grid axis", axis, listed) for axis in named]

    @property
    def size(self) -> int:
        """The number of settings."""
        listed = (len(values) for axis, values in self.grid.items() if axis not in self._drawn)
        return self._samples * math.prod(listed)

    @functools.cached_property
    def values(self) -> dict[str, list[object]]:
        """Each axis's values. An axis has its own random stream, so more samples add to the old."""
        values: dict[str, Any] = dict(self.grid)
        if self._drawn:
            drawn = {axis: self.grid[axis] for axis in self._drawn}
            points = _draw(drawn, self._samples, self.search_seed)
            values |= zip(drawn, map(list, zip(*points, strict=True)), strict=True)
        return values

    def settings(self) -> list[Setting]:
        """Every point of the grid."""
        listed = {axis: v for axis, v in self.values.items() if axis not in self._drawn}
        points = (
            dict(zip(listed, choice, strict=True)) | {a: self.values[a][i] for a in self._drawn}
            for choice in itertools.product(*listed.values())
            for i in range(self._samples)
        )
        return [self.at(point) for point in points]

    def at(self, point: dict[str, object]) -> Setting:
        """The setting with these values."""
        of_env = {a.removeprefix(ENV): v for a, v in point.items() if a.startswith(ENV)}
        of_algo = {axis: value for axis, value in point.items() if not axis.startswith(ENV)}
        return Setting(self.algo.replace(**of_algo), make_with(self.env, of_env), point)


def _flags(values: Sequence[object]) -> set[bool]:
    return {x for x in values[:8] if isinstance(x, bool)}


def label(value: object) -> Label:
    """A grid value as results show it: numbers, flags and words as they are, the rest as text."""
    if isinstance(value, np.generic | jax.Array) and value.ndim == 0:
        # The shortest decimal for a float32, so that 1e-3 is found again as 1e-3.
        number = np.asarray(value)[()]
        return float(str(number)) if isinstance(number, np.floating) else number.item()
    if isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, tuple) and value and isinstance(value[-1], TrainState):
        return f"{getattr(value[0], 'name', 'an agent')} after {int(value[-1].steps):,} steps"
    return text.brief(value)


def _draw(axes: Mapping[str, Uniform], samples: int, seed: int) -> list[list[float]]:
    """Points of six digits that differ in float32. One that would repeat another is redrawn."""
    lowered = [axis.lower() for axis in axes]
    names = lowered if len(set(lowered)) == len(axes) else list(axes)
    streams = [np.random.default_rng([seed, zlib.crc32(name.encode())]) for name in names]
    spares = np.random.default_rng([seed, 0, 1])
    points: dict[bytes, list[float]] = {}
    for shares in zip(*(stream.random(samples) for stream in streams), strict=True):
        for attempt in range(_REDRAWS):
            drawn = zip(axes.values(), spares.random(len(axes)) if attempt else shares, strict=True)
            point = [rounded(x.quantile(share), 9 if attempt else 6) for x, share in drawn]
            key = np.array(point, np.float32).tobytes()
            inside = (
                x.low <= value <= x.high for x, value in zip(axes.values(), point, strict=True)
            )
            if key not in points and all(inside):
                points[key] = point
                break
        else:
            raise InputError(
                f"the range of {', '.join(axes)} is too narrow for {samples:,} different samples"
            )
    return list(points.values())


def rounded(value: float, digits: int = 6) -> float:
    """A drawn value, short enough to type again."""
    return value if isinstance(value, int) else float(f"{value:.{digits}g}")


def default_env(name: str) -> Env | None:
    """The environment without options, whose parameters tell their types; None if it needs some."""
    try:
        return make(name)
    except InputError:
        return None


def make_with(env: Env | str, options: Mapping[str, object]) -> Env:
    """`make`, with options whose names the user typed."""
    if reserved := {"env", "params", "self"} & options.keys():
        raise InputError(f"{min(reserved)} is no parameter; name each one, as in env.gravity")
    return make(env, **options)


def read_axis(field: fields.Field, typed: object) -> object:
    """An axis as a file or a flag gives it: a list of the field's values, or text for the whole."""
    if isinstance(typed, list):
        return [field.read(value) for value in typed]
    return text.parsed(typed)


def keep_parts(fixed: Mapping[str, object], grid: Mapping[str, object]) -> dict[str, list[object]]:
    """Fixed parts of a field that the grid replaces whole, as axes: they would be lost with it."""
    return {k: [x] for k, x in fixed.items() if any(fields.is_inside(k, axis) for axis in grid)}


def _axis(field: fields.Field, values: object) -> Any:
    axis = field.path
    if isinstance(values, Uniform):
        return values
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"grid axis {axis} must be a list of values, not {quoted(values)}")
    if isinstance(values, range):
        return values or _axis(field, [])
    values = [
        label(v) if isinstance(v, np.generic | jax.Array) and not v.ndim else v for v in values
    ]
    if not values:
        raise InputError(f"grid axis {axis} has no values")
    holds_text = isinstance(field.value, str | None) and field.kind not in (int, float, bool)
    if holds_text or field.kind is str:
        return values
    return [field.read(v) if isinstance(v, str) else v for v in values]
