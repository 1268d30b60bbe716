"""What tells a sweep's settings apart: in tables, in legends and when a user names one."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pgjax.core import text
from pgjax.core.errors import InputError, by_name, quoted
from pgjax.core.fields import ENV
from pgjax.experiments.grid import label

Record = Mapping[str, Any]


def _values(point: Mapping[str, Any]) -> list[str]:
    return [f"{a}={v:g}" if isinstance(v, float) else f"{a}={v}" for a, v in point.items()]


def setting_name(record: Record) -> str:
    """A setting's algorithm and grid values."""
    return ", ".join([record["algorithm"], *_values(record["point"])])


def task_name(record: Record, without: Sequence[str] = ()) -> str:
    """A setting's environment with its values on `env.` axes, which make it another task."""
    point = {a: v for a, v in record["point"].items() if a.startswith(ENV)}
    every, shown = (
        "".join(f", {axis}={value}" for axis, value in point.items() if axis not in hidden)
        for hidden in ((), without)
    )
    return record["env"].removesuffix(every) + shown  # `rescore` gives such names to its tasks


def short_count(steps: int) -> str:
    """`2M` or `50k`, where that is exact."""
    unit, suffix = (10**6, "M") if steps >= 10**6 else (1000, "k")
    is_round = steps >= 1000 and steps % (unit // 100) == 0
    return f"{steps / unit:g}{suffix}" if is_round else f"{steps:,}"


def conditions(record: Record) -> tuple[str, str]:
    """A setting's budget, and whether it was tuned if the record tells."""
    return f"{short_count(record['steps'])} steps", record.get("tuned", "")


class Labels:
    """The settings' names, by their id."""

    def __init__(self, records: Mapping[str, Record], axes: Sequence[str]) -> None:
        self._records, self._axes = list(records.values()), axes
        rows = [{"algorithm": x["algorithm"], "env": x["env"], **x["point"]} for x in self._records]
        self.names = pd.DataFrame(rows, index=list(records))
        """The algorithm, the environment and the grid values."""
        self.table = self.names.copy()
        """The `names`, with the budgets if they differ, and whether the settings were tuned."""
        steps, tuned = ([x.get(key) for x in self._records] for key in ("steps", "tuned"))
        if len(set(steps)) > 1:
            self.table["steps_" if "steps" in axes else "steps"] = steps
        if any(tuned):
            self.table["tuned_" if "tuned" in axes else "tuned"] = tuned

    def rivals(self, present: np.ndarray, by: Sequence[str] = ()) -> list[np.ndarray]:
        """The numbers of the `present` settings, grouped by algorithm, task and these axes."""
        groups: dict[tuple[Any, ...], list[int]] = {}
        for number in np.flatnonzero(present).tolist():
            record = self._records[number]
            key = record["algorithm"], task_name(record), *map(record["point"].get, by)
            groups.setdefault(key, []).append(number)
        return list(map(np.array, groups.values()))

    def find(self, wanted: Mapping[str, Any]) -> list[str]:
        """The ids of the settings with this `algorithm`, `env_name` and these grid values."""
        found = self.names
        for name, value in by_name("label", wanted, ["algorithm", "env_name", *self._axes]).items():
            column = "env" if name == "env_name" else name
            meant = _meant(name, label(value), found[column].dropna().unique().tolist())
            if meant is None:
                known = ", ".join(map(str, self.names[column].dropna().unique()[:12]))
                raise InputError(f"no setting has {name}={quoted(value)}; the values are {known}")
            found = found[found[column] == meant]
        return list(found.index)


def _meant(name: str, given: Any, stored: list[Any]) -> Any:
    """The stored value that is the given one, or that its text spells, or that is nearly so."""
    if given in stored:
        return given
    read = label(text.parse(given)) if isinstance(given, str) else given
    if read in stored:
        return read
    near = [value for value in stored if _is_near(value, read) or _is_near(value, given)]
    if len(near) > 1:
        raise InputError(f"{name}={quoted(given)} could be {' or '.join(map(repr, near[:12]))}")
    return near[0] if near else None


def _is_near(stored: Any, given: Any) -> bool:
    if isinstance(given, str) or isinstance(stored, str):
        return str(stored).lower() == str(given).lower()
    return bool(np.isclose(stored, given, rtol=1e-6, atol=0))
