"""What tells a sweep's settings apart: in tables, in legends and when a user names one."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from pgjax.core import text
from pgjax.core.deferred import pd
from pgjax.core.errors import InputError, by_name, match, quoted
from pgjax.core.fields import ENV
from pgjax.experiments.grid import Label, label

Record = Mapping[str, Any]

# Runs end on a whole iteration. Up to this share beyond the budget is not worth a mention.
_OVERSHOOT = 0.05


def _values(point: Mapping[str, object]) -> list[str]:
    def shown(value: object) -> str:
        is_exact = isinstance(value, float) and float(f"{value:g}") == value
        return f"{value:g}" if is_exact else str(value)

    return [f"{axis}={shown(value)}" for axis, value in point.items()]


def setting_name(record: Record) -> str:
    """A setting's algorithm and grid values."""
    tuned = {a: v for a, v in record["point"].items() if a not in ablated(record)}
    return ", ".join([method_name(record), *_values(tuned)])


def ablated(record: Record) -> list[str]:
    """The axes whose values make a setting another method."""
    return [a for a in record.get("ablated", ()) if a in record["point"] and not a.startswith(ENV)]


def method_name(record: Record, without: Sequence[str] = ()) -> str:
    """A setting's algorithm with its values on the ablated axes, or the name given to that."""
    point = {a: record["point"][a] for a in ablated(record) if a not in without}
    is_named = record.get("method") and len(point) == len(ablated(record))
    return record["method"] if is_named else ", ".join([record["algorithm"], *_values(point)])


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


def unit_of(record: Record) -> str:
    """What a setting's budget and the `step` of its log count: "steps" or "episodes"."""
    is_wrapped = record.get("algorithm_settings", "").startswith("PerEpisode(")
    return record.get("unit", "episodes" if is_wrapped else "steps")  # older records lack it


def departs_from_budget(record: Record) -> bool:
    """Whether the budget alone would mislead about the steps that the setting's runs took."""
    taken = record.get("steps_taken") or 0
    return unit_of(record) != "steps" or taken > (1 + _OVERSHOOT) * record["steps"]


def conditions(record: Record) -> tuple[str, str]:
    """A setting's budget with what it came to, and whether it was tuned if the record tells."""
    unit, taken = unit_of(record), record.get("steps_taken")
    budget = f"{short_count(record['steps'])} {unit}" if record["steps"] else "budget not given"
    if taken and departs_from_budget(record):
        budget += f", {short_count(taken)} {'taken' if unit == 'steps' else 'steps taken'}"
    return budget, record.get("tuned", "")


def budgets_need_showing(records: Collection[Record]) -> bool:
    """Whether the budgets differ from each other, or from the steps taken."""
    return len({x["steps"] for x in records}) > 1 or any(map(departs_from_budget, records))


def budget_range(records: Collection[Record]) -> str:
    """The least and the most experience among these settings."""
    ordered = sorted(
        records, key=lambda x: (departs_from_budget(x) and x.get("steps_taken")) or x["steps"]
    )
    return " to ".join(dict.fromkeys(conditions(ordered[end])[0] for end in (0, -1)))


class Labels:
    """The settings' names, by their id."""

    def __init__(self, records: Mapping[str, Record], axes: Sequence[str]) -> None:
        self._records, self._axes = list(records.values()), axes
        rows = [{"algorithm": x["algorithm"], "env": x["env"], **x["point"]} for x in self._records]
        self.names = pd.DataFrame(rows, index=list(records))
        """The algorithm, the environment and the grid values."""
        self.table = self.names.copy()
        """The `names`, with the budgets where they matter, and whether the settings were tuned."""
        steps, taken, tuned = (
            [x.get(key) for x in self._records] for key in ("steps", "steps_taken", "tuned")
        )
        units = list(map(unit_of, self._records))
        for name, column, is_shown in (
            ("steps", steps, budgets_need_showing(self._records)),
            ("unit", units, "episodes" in units),
            ("steps_taken", pd.array(taken, "Int64"), any(map(departs_from_budget, self._records))),
            ("tuned", tuned, any(tuned)),
        ):
            if is_shown:
                self.table[f"{name}_" if name in axes else name] = column

    def rivals(self, present: np.ndarray, by: Sequence[str] = ()) -> list[np.ndarray]:
        """The numbers of the `present` settings, grouped by method, task and these axes."""
        groups: dict[tuple[object, ...], list[int]] = {}
        for number in np.flatnonzero(present).tolist():
            record = self._records[number]
            key = method_name(record), task_name(record), *map(record["point"].get, by)
            groups.setdefault(key, []).append(number)
        return list(map(np.array, groups.values()))

    def find(self, wanted: Mapping[str, object]) -> list[str]:
        """The ids of the settings with this `algorithm`, `env_name` and these grid values."""
        found = self.names
        for name, value in by_name("label", wanted, ["algorithm", "env_name", *self._axes]).items():
            column = "env" if name == "env_name" else name
            found = found[found[column] == self.meant(column, value, found)]
        return list(found.index)

    def meant(self, column: str, value: object, among: pd.DataFrame | None = None) -> Label:
        """The stored value that the user means by this one."""
        stored = (self.names if among is None else among)[column].dropna().unique().tolist()
        if (meant := _meant(column, label(value), stored)) is None:
            known = ", ".join(map(str, self.names[column].dropna().unique()[:12]))
            raise InputError(f"no setting has {column}={quoted(value)}; the values are {known}")
        return meant


def _meant(name: str, given: Label, stored: list[Label]) -> Label | None:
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


def _is_near(stored: Label, given: Label) -> bool:
    if isinstance(given, str) or isinstance(stored, str):
        return match("value", str(given), [str(stored)]) is not None
    return bool(np.isclose(stored, given, rtol=1e-6, atol=0))
