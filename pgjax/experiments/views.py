"""Views: which settings of which folders a `Results` shows, and under what names."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pgjax.core.errors import InputError, by_name, quoted
from pgjax.experiments import versions
from pgjax.experiments.labels import ablated, method_name, task_name
from pgjax.experiments.manifest import description, seeds_in
from pgjax.experiments.plan import Plan, Record, Setting
from pgjax.experiments.sheets import Sheet, matched
from pgjax.experiments.store import Store


class Source(NamedTuple):
    """Where some of a setting's runs are."""

    store: Store | Sheet
    setting: str
    seeds: frozenset[int]


class Entry(NamedTuple):
    """One setting of a view."""

    record: Record
    sources: tuple[Source, ...]
    live: Setting | None = None

    @property
    def seeds(self) -> frozenset[int]:
        return frozenset().union(*(source.seeds for source in self.sources))

    def changed(self, **fields: object) -> "Entry":
        return self._replace(record=self.record | fields)


View = dict[str, Entry]


class _Part(NamedTuple):
    """One version in one place, and what would tell it from another of its name."""

    tag: str
    entries: View

    @property
    def record(self) -> Record:
        return next(iter(self.entries.values())).record


def of_plan(store: Store, plan: Plan) -> View:
    """The runs that a sweep asked for."""
    seeds = frozenset(plan.seeds)
    entries = {
        key: Entry(record, (Source(store, key, seeds),), plan.settings[key])
        for key, record in plan.records.items()
    }
    return coloured(entries)


def of_places(places: Sequence[Store | Sheet], version: int | str | None) -> View:
    """The current versions in these places, or those of this number, or "all"."""
    tags = [x.path.name for x in places]
    tags = tags if len(set(tags)) == len(tags) else [str(x.path) for x in places]
    parts = [
        part
        for place, tag in zip(places, tags, strict=True)
        for part in _parts(place, tag if len(places) > 1 else "", version)
    ]
    if not parts:
        raise InputError(f"{places[0].path} has no version {quoted(version)}; see pgjax status")
    view: View = {}
    for part in _told_apart(_with_sheets_matched(parts)):
        for key, entry in part.entries.items():
            names = (key, *(f"{key}-{number}" for number in range(2, len(parts) + 1)))
            key = next(x for x in names if x not in view or _pair(view[x]) == _pair(entry))
            view[key] = entry._replace(
                sources=(view[key].sources if key in view else ()) + entry.sources
            )
    return coloured(view)


def _pair(entry: Entry) -> tuple[str, str]:
    return entry.record["algorithm"], entry.record["env"]


def _parts(place: Store | Sheet, tag: str, wanted: int | str | None) -> list[_Part]:
    if isinstance(place, Sheet):
        return [
            _Part(tag, {key: Entry(record, (Source(place, key, place.seeds[key]),))})
            for key, record in place.records.items()
        ]
    manifest, parts = place.manifest(), []
    revised = {x["algorithm"] for x in manifest["versions"] if not x["current"]}
    for version in manifest["versions"]:
        name, number = version["algorithm"], version["number"]
        if wanted in ("all", number) or (wanted is None and version["current"]):
            name += f" v{number}" if wanted == "all" and name in revised else ""
            shared = {"algorithm": name, "version": number, "is_current": version["current"]}
            shared |= {field: version[field] for field in ("ablated", "task")}
            entries = {
                key: Entry(
                    manifest["settings"][key] | shared | {"point": point},
                    (Source(place, key, frozenset(seeds_in(manifest, key))),),
                )
                for key, point in version["settings"].items()
            }
            parts.append(_Part(tag or f"v{number}", entries))
    return parts


def _with_sheets_matched(parts: list[_Part]) -> list[_Part]:
    """A sheet's environments under the names that the folders have for them."""
    records = [entry.record for part in parts for entry in part.entries.values()]
    stored = {task_name(record) for record in records if "sheet" not in record}
    names = matched([record for record in records if "sheet" in record], stored)
    return [_renamed(x, env=names[x.record["env"]]) if "sheet" in x.record else x for x in parts]


def _renamed(part: _Part, **names: str) -> _Part:
    return part._replace(entries={key: x.changed(**names) for key, x in part.entries.items()})


def _told_apart(parts: list[_Part]) -> list[_Part]:
    """The parts, with a tag on each name that stands for several things."""
    kinds: dict[str, list[_Part]] = {}
    for place, part in enumerate(parts):
        name = part.record["env"]
        if "sheet" not in part.record:
            known = kinds.setdefault(name, [])
            first = next((x for x in known if not _are_other_envs(x, part)), part)
            known += [part] * (first is part)
            parts[place] = (
                part if first is known[0] else _renamed(part, env=f"{name} ({first.tag})")
            )
    by_name: dict[str, list[_Part]] = {}
    for part in parts:
        by_name.setdefault(part.record["algorithm"], []).append(part)
    clashing = {
        name
        for name, own in by_name.items()
        if len({part.tag for part in own}) > 1
        and any(itertools.starmap(_are_other_methods, itertools.combinations(own, 2)))
    }
    is_mixed = len({x.record["logging"]["greedy"] for x in parts if "sheet" not in x.record}) > 1
    for place, part in enumerate(parts):
        name = part.record["algorithm"]
        notes = [part.tag] * (name in clashing)
        notes += ["greedy"] * (is_mixed and part.record["logging"]["greedy"])
        parts[place] = _renamed(part, algorithm=f"{name} ({', '.join(notes)})") if notes else part
    return parts


def _are_other_envs(one: _Part, other: _Part) -> bool:
    if (
        _place_of(one) is _place_of(other)
        and one.record["is_current"]
        and other.record["is_current"]
    ):
        return False  # the folder has seen to that
    tasks = {task_name(x.record): x.record for x in one.entries.values()}
    pairs = [
        (tasks[name], x.record)
        for x in other.entries.values()
        if (name := task_name(x.record)) in tasks
    ]
    return any(
        versions.has_other_env(*pair) or len({versions.stamp_of(x, "env") for x in pair}) > 1
        for pair in pairs
    )


def _place_of(part: _Part) -> Store | Sheet:
    return next(iter(part.entries.values())).sources[0].store


def _are_other_methods(one: _Part, other: _Part) -> bool:
    mine, theirs = one.record, other.record
    if _place_of(one) is _place_of(other):
        return False
    if "sheet" in mine or "sheet" in theirs:
        return mine["env"] == theirs["env"] or ("sheet" in mine) != ("sheet" in theirs)
    if mine["env"] != theirs["env"]:
        return (
            len({(versions.class_of(x), versions.stamp_of(x, "algo")) for x in (mine, theirs)}) > 1
        )
    if one.entries.keys() == other.entries.keys():
        return False
    records = [x.record for x in (one.entries | other.entries).values()]
    codes = [
        {versions.shared_code(x.record) for x in part.entries.values()} for part in (one, other)
    ]
    return (
        mine["task"] != theirs["task"]
        or versions.other_conditions(mine, theirs) is not None
        or codes[0].isdisjoint(codes[1])
        or len(set(map(description, records))) < len(records)
    )


def with_seeds(view: View, seeds: set[int]) -> View:
    """The view's runs that have one of these seeds."""
    entries = {
        key: entry._replace(sources=tuple(x._replace(seeds=x.seeds & seeds) for x in entry.sources))
        for key, entry in view.items()
    }
    return {key: entry for key, entry in entries.items() if entry.seeds}


def coloured(view: View) -> View:
    """The view with a number for each method, which picks its colour in every figure."""
    numbers: dict[str, int] = {}
    return {
        key: x.changed(colour=numbers.setdefault(method_name(x.record), len(numbers)))
        for key, x in view.items()
    }


def renamed(view: View, names: Mapping[str, str]) -> View:
    """The view with these names for its algorithms, methods and environments."""
    records = [entry.record for entry in view.values()]
    known = [name for x in records for name in (x["algorithm"], method_name(x), x["env"])]
    new = {k: str(x) for k, x in by_name("name", names, dict.fromkeys(known)).items()}
    shown, methods, envs = {}, dict[tuple[str, str], str](), dict[tuple[str, str], str]()
    for key, entry in view.items():
        old = entry.record
        entry = entry.changed(**{x: new.get(old[x], old[x]) for x in ("algorithm", "env")})
        if ablated(old) and method_name(old) in new:
            entry = entry.changed(method=new[method_name(old)])
        place = method_name(entry.record), entry.record["env"]
        was = method_name(old), old["env"]
        if (methods.setdefault(place, was[0]), envs.setdefault(place, was[1])) != was:
            raise InputError(f"two things would be {place[0]} on {place[1]}; give other names")
        shown[key] = entry
    return shown
