"""Turning tasks into checked groups of runs that share a program. Nothing is compiled here."""

import dataclasses
import hashlib
import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pgjax.core import checks, text
from pgjax.core.errors import InputError
from pgjax.experiments.grid import Setting, Task, label
from pgjax.training.loop import Logging
from pgjax.training.program import Leaves, Program, leaves_of, program_for, signature

MAX_RUNS = 1_000_000
MAX_SETTINGS = 100_000
MAX_PROGRAMS = 1000

Run = tuple[str, int]
"""A setting's id and a seed."""


@dataclasses.dataclass
class Group:
    """Settings that can be in one chunk: same program, same arrays, same budget."""

    program: Program
    example: Setting
    steps: int
    leaves: dict[str, Leaves] = dataclasses.field(default_factory=dict)
    """The program's inputs, by the setting's id."""


class Plan:
    """Everything about a sweep that is known before it runs."""

    def __init__(self, tasks: Sequence[Task], seeds: int | Iterable[int], logging: Logging) -> None:
        self.logging, self.seeds = logging, seed_list(seeds)
        _check_size(tasks, len(self.seeds))
        self.records: dict[str, dict[str, Any]] = {}
        """What is stored about each setting, by its id."""
        self.settings: dict[str, Setting] = {}
        self.arrays: dict[str, np.ndarray] = {}
        self._groups: dict[Any, Group] = {}
        self._programs: dict[Any, Program] = {}
        self._shared: dict[str, np.ndarray] = {}
        self._env_texts: dict[int, tuple[Any, str]] = {}

        # Every value is checked before the first, slower, trace.
        expanded = [(task, task.settings()) for task in tasks]
        signatures = set()
        for setting in (setting for _, settings in expanded for setting in settings):
            setting.algo.check_env(setting.env)
            signatures.add(signature(setting.algo, setting.env))
        if len(signatures) > MAX_PROGRAMS:
            raise InputError(
                f"the grid needs {len(signatures):,} compilations, and the limit is "
                f"{MAX_PROGRAMS:,}; give its whole-number and other static fields fewer values"
            )
        for task, settings in expanded:
            self._check_effects(task, settings)
            self._add(task, settings)

    @property
    def groups(self) -> list[Group]:
        return list(self._groups.values())

    def runs(self) -> list[Run]:
        """Every run, in a fixed order."""
        return [(setting, seed) for setting in self.records for seed in self.seeds]

    def _program(self, setting: Setting) -> Program:
        key = signature(setting.algo, setting.env)
        if key not in self._programs:
            self._programs[key] = program_for(setting.algo, setting.env, self.logging)
        return self._programs[key]

    def _leaves(self, setting: Setting) -> Leaves:
        """The setting's inputs, with one object for all arrays that are equal."""
        leaves = leaves_of(setting.algo, setting.env)
        return [self._shared.setdefault(text.describe(x), x) if x.ndim else x for x in leaves]

    def _describe_env(self, env: Any) -> str:
        # Describing hashes an environment's tables, so each object is described once.
        if id(env) not in self._env_texts:
            self._env_texts[id(env)] = env, text.describe(env, self.arrays)
        return self._env_texts[id(env)][1]

    def _add(self, task: Task, settings: list[Setting]) -> None:
        # A task is known by what its grid leaves alone, so other values of its axes still fit it.
        kept = {
            name: text.describe(x)
            for name, x in task.algo.fields().items()
            if name not in task.grid
        }
        base = (
            type(task.algo).__name__,
            kept,
            self._describe_env(task.env),
            task.steps,
            sorted(task.grid),
        )
        seen = set()
        for setting in settings:
            program, leaves = self._program(setting), self._leaves(setting)
            algo, env = text.describe(setting.algo, self.arrays), self._describe_env(setting.env)
            # Text cannot tell two versions of the user's code apart, but their traces can.
            is_users = text.needs_user_code(algo + env) or self.logging.metrics is not None
            code = program.digest if is_users else None
            identity = _hash(algo, env, task.steps, code)
            if identity in seen:
                raise InputError(
                    f"the grid of {task.name} holds the same setting twice: {setting.point}"
                )
            seen.add(identity)
            setting_id = _hash(identity, task.name, task.env_name, self.logging.record())
            self.settings[setting_id] = setting
            self.records[setting_id] = {
                "task": _hash(task.name, task.env_name, base, code),
                "algorithm": task.name,
                "env": task.env_name,
                "steps": task.steps,
                "point": task.chosen
                | {axis: _label(task, axis, value) for axis, value in setting.point.items()},
                "algorithm_settings": algo,
                "env_settings": env,
                "protocol": setting.env.protocol(),
                "code": code,
            }
            arrays = tuple(id(leaf) for leaf in leaves if leaf.ndim)
            group = Group(program, setting, task.steps)
            self._groups.setdefault((program, task.steps, arrays), group).leaves[setting_id] = (
                leaves
            )

    def _check_effects(self, task: Task, settings: list[Setting]) -> None:
        """Refuse an axis along which neither the program nor any value that it reads changes."""
        examples = {self._program(setting): setting for setting in settings}.values()
        for axis, values in task.values.items():
            variants = ((x, task.at(x.point | {axis: value})) for x in examples for value in values)
            if len(set(map(_identity, values))) > 1 and all(
                self._alike(*pair) for pair in variants
            ):
                raise InputError(
                    f"grid axis {axis} has no effect on {task.name} in {task.env_name}"
                )

    def _alike(self, *pair: Setting) -> bool:
        first, second = programs = [self._program(setting) for setting in pair]
        if first is not second and (first.state != second.state or first.digest != second.digest):
            return False
        read = [
            [x for x, used in zip(leaves_of(s.algo, s.env), p.leaves_read, strict=True) if used]
            for s, p in zip(pair, programs, strict=True)
        ]
        return all(map(np.array_equal, *read))


def _identity(value: Any) -> Any:
    return value if isinstance(value, int | float | str) else id(value)


def _label(task: Task, axis: str, value: Any) -> Any:
    """The value's label, numbered if another of the axis's values would get the same one."""
    shown = label(value)
    if isinstance(value, bool | int | float | str):
        return shown
    namesakes = [other for other in task.values[axis] if label(other) == shown]
    place = next(index for index, other in enumerate(namesakes) if other is value)
    return shown if len(namesakes) == 1 else f"{shown} #{place + 1}"


def _hash(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def seed_list(seeds: Any) -> Sequence[int]:
    """The seeds that a count or a list stands for."""
    if isinstance(seeds, str) or not isinstance(seeds, Iterable) or getattr(seeds, "ndim", 1) == 0:
        return range(checks.whole(1, MAX_RUNS)("seeds", seeds))
    listed = [checks.count("each seed", seed) for seed in itertools.islice(seeds, MAX_RUNS + 1)]
    if not listed or len(set(listed)) < len(listed):
        raise InputError("seeds must be a count, or a list of different seeds")
    return listed


def _check_size(tasks: Sequence[Task], seeds: int) -> None:
    settings = sum(task.size for task in tasks)
    if not tasks:
        raise InputError("there is nothing to run: give at least one algorithm and one environment")
    if settings > MAX_SETTINGS or settings * seeds > MAX_RUNS:
        raise InputError(
            f"the sweep has {settings:,} settings and {settings * seeds:,} runs; "
            f"the limits are {MAX_SETTINGS:,} and {MAX_RUNS:,}"
        )
    (name, env), count = Counter((task.name, task.env_name) for task in tasks).most_common(1)[0]
    if count > 1:
        raise InputError(f"{name} on {env} appears {count} times; give each a name of its own")
