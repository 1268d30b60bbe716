"""Experiment files in TOML. `docs/sweeps.md` lists their keys."""

import contextlib
import dataclasses
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pgjax.algorithms.registry import algorithm
from pgjax.core import checks, text
from pgjax.core.env import Env
from pgjax.core.errors import InputError, lookup
from pgjax.envs.make import make
from pgjax.experiments.grid import Task, Uniform
from pgjax.experiments.plan import MAX_SETTINGS, seed_list
from pgjax.experiments.presets import preset, preset_steps
from pgjax.training.loop import Logging

Place = tuple[str, ...]

_MAX_BYTES = 1_000_000
_LOGGING = ("evaluations", "episodes", "greedy")
_OF_TASK = ("steps", "samples", "search_seed", "grid")
_TOP = ("algorithms", "envs", "seeds", *_LOGGING, *_OF_TASK)


@dataclasses.dataclass
class _Entry:
    """A value, and where in the file it stands."""

    place: Place
    value: Any


Entries = dict[str, _Entry]


def read_experiment(path: str | Path) -> dict[str, Any]:
    """The arguments for `sweep` that a file holds: `pg.sweep(**pg.read_experiment(path))`."""
    if Path(path).stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is larger than 1 MB, so it is not an experiment file")
    try:
        source = Path(path).read_text("utf-8-sig")
        document = tomllib.loads(source)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it with that encoding") from error
    except tomllib.TOMLDecodeError as error:
        # The line's repr shows what an editor hides, such as a no-break space.
        number = re.search(r"at line (\d+)", str(error))
        line = f" in {source.split(chr(10))[int(number[1]) - 1][:80]!r}" if number else ""
        raise InputError(f"{path} is not valid TOML: {error}{line}") from error
    return _Reader(str(path), source).arguments(document)


class _Reader:
    def __init__(self, name: str, source: str) -> None:
        self._name, self._lines = name, source.split("\n")

    @contextlib.contextmanager
    def _at(self, place: Place, *suspects: Entries) -> Iterator[None]:
        """Add the place to any error: that of the first suspect whose key the message names."""
        try:
            yield
        except InputError as error:
            words = str(error).lower().replace("'", " ").replace("=", " ").split()
            places = {k.rpartition(".")[2].lower(): e.place for s in suspects for k, e in s.items()}
            named = (places.get(word.rpartition(".")[2]) for word in words)
            place = next(filter(None, named), place)
            where = f", line {self._line(place)}, {'.'.join(place)}" if place else ""
            raise InputError(f"{self._name}{where}: {error}") from error

    def _line(self, place: Place) -> int:
        """The last line that names the key and before which the key is not yet defined."""
        found = 1
        for index, line in enumerate(self._lines):
            if place[-1] in line:
                with contextlib.suppress(tomllib.TOMLDecodeError):
                    table: Any = tomllib.loads("\n".join(self._lines[:index]))
                    for key in place:
                        table = table.get(key) if isinstance(table, dict) else None
                    found = index + 1 if table is None else found
        return found

    def _table(self, entry: _Entry | None) -> Entries:
        """A table's entries."""
        if entry is None:
            return {}
        if not isinstance(entry.value, dict):
            with self._at(entry.place):
                raise InputError(f"this must be a table, not {entry.value!r}")
        return {key: _Entry((*entry.place, key), value) for key, value in entry.value.items()}

    def _named_tables(self, top: Entries, key: str) -> Entries:
        with self._at(top[key].place if key in top else ()):
            value = top[key].value if key in top else None
            names = [value] if isinstance(value, str) else value
            if not names or not all(isinstance(x, str) for x in _iterable(names)):
                raise InputError(f"{key} must be a list of names, or a table for each name")
            if len(set(names)) < len(names):
                raise InputError(f"{key} has a name twice")
        if isinstance(names, dict):
            return self._table(top[key])
        return {name: _Entry(top[key].place, {}) for name in names}

    def _flat(self, entries: Entries) -> Entries:
        """TOML nests `network.hidden = …` in a table; give such keys their dotted names back."""
        flat: Entries = {}
        for key, entry in entries.items():
            inner = self._flat(self._table(entry)) if isinstance(entry.value, dict) else None
            flat |= {key: entry} if inner is None else {f"{key}.{k}": x for k, x in inner.items()}
        return flat

    def _split(self, entry: _Entry, *own: str) -> tuple[Entries, Entries]:
        """A table's own keys, and the rest, which are fields."""
        entries = {k.lower().replace("-", "_"): x for k, x in self._table(entry).items()}
        options = {key: entries.pop(key) for key in own if key in entries}
        return options, self._flat(entries)

    def _values(self, entries: Entries) -> dict[str, Any]:
        values = {}
        for key, entry in entries.items():
            with self._at(entry.place):
                values[key] = text.parsed(entry.value)
        return values

    def arguments(self, document: dict[str, Any]) -> dict[str, Any]:
        top = {}
        for key, entry in self._table(_Entry((), document)).items():
            with self._at(entry.place):
                top[lookup("key", key, _TOP)] = entry
        arguments = {key: top[key].value for key in ("seeds", *_LOGGING) if key in top}
        with self._at((), top):
            Logging(**{key: arguments[key] for key in _LOGGING if key in top})
        with self._at(("seeds",)):
            seed_list(arguments.get("seeds", 1))
        envs = dict(self._env(name, x) for name, x in self._named_tables(top, "envs").items())
        algorithms = self._named_tables(top, "algorithms")
        tasks = [task for name, x in algorithms.items() for task in self._tasks(name, x, envs, top)]
        return {"algo": tasks, **arguments}

    def _env(self, name: str, entry: _Entry) -> tuple[str, tuple[Env, Entries]]:
        options, fields = self._split(entry, "id", *_OF_TASK)
        values = self._values(fields)
        with self._at(options.get("id", entry).place, fields):
            env = make(str(options["id"].value) if "id" in options else name, **values)
        return name if "id" in options else env.name, (env, options)

    def _tasks(
        self, name: str, entry: _Entry, envs: dict[str, Any], top: Entries
    ) -> Iterator[Task]:
        options, fields = self._split(entry, "algorithm", "preset", "on", *_OF_TASK)
        with self._at(options.get("algorithm", entry).place, options):
            plain = algorithm(str(options["algorithm"].value) if "algorithm" in options else name)
            tuned = checks.boolean(
                "preset", options["preset"].value if "preset" in options else True
            )
        overrides = {}
        for env_name, override in self._table(options.get("on")).items():
            with self._at(override.place):
                key = lookup("name among this file's envs", env_name, envs)
            overrides[key] = self._split(override, *_OF_TASK)

        for env_name, (env, of_env) in envs.items():
            here, own_fields = overrides.get(env_name, ({}, {}))
            layers, changes = (top, of_env, options, here), fields | own_fields
            settings = {k: x for layer in layers for k, x in layer.items() if k in _OF_TASK[:-1]}
            axes: Entries = {}
            for layer in layers:
                prefix = "env." if layer is of_env else ""
                for key, axis in self._flat(self._table(layer.get("grid"))).items():
                    axes[prefix + key.lower().removeprefix(prefix)] = axis
                if layer is options or layer is here:  # a fixed value replaces a wider table's axis
                    fixed = fields if layer is options else own_fields
                    axes = {k: x for k, x in axes.items() if k not in fixed or _inside(x, layer)}
            values, grid = self._values(changes), self._values(axes)
            given = {"steps": preset_steps(plain.name, env)} | self._values(settings)
            if not any(isinstance(axis, Uniform) for axis in grid.values()):
                given.pop("samples", None)  # it may be there for another algorithm's axes
            with self._at(entry.place, changes, axes, settings):
                for key in changes:
                    lookup(
                        "key", key.partition(".")[0], [*plain.fields(), *_OF_TASK, "preset", "on"]
                    )
                algo = preset(plain.name, env, given["steps"]) if tuned else plain
                algo = algo.replace(**values)
                algo.check_env(env)
                label = name if "algorithm" in options else plain.name
                task = Task(algo, env, grid=grid, name=label, env_name=env_name, **given)
                if task.size <= MAX_SETTINGS:
                    task.settings()
            yield task


def _inside(axis: _Entry, layer: Entries) -> bool:
    """Whether the axis stands in this table's own grid."""
    return "grid" in layer and axis.place[: len(layer["grid"].place)] == layer["grid"].place


def _iterable(value: Any) -> Any:
    return value if isinstance(value, list | dict) else [None]
