"""Going on from stored runs of a smaller budget, where that gives what one longer run would."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pgjax.core.errors import InputError
from pgjax.core.files import Arrays
from pgjax.experiments import versions
from pgjax.experiments.labels import short_count
from pgjax.experiments.plan import Group, Plan, Record, Run
from pgjax.experiments.store import Store, runs_in
from pgjax.training.loop import MAX_EVALUATIONS, Logging
from pgjax.training.program import Program


class Origin(NamedTuple):
    """The finished run that another goes on from."""

    store: Store
    file: str
    setting: str
    marks: tuple[int, ...]


def origins(plan: Plan, runs: Sequence[Run], store: Store) -> tuple[dict[Run, Origin], list[str]]:
    """The origin of each run that has one, and a line on each task that cannot use its own."""
    if runs and (folder := plan.task_of(runs[0][0]).parents):
        return _parents(plan, runs, Store(folder)), []
    records = store.manifest()["settings"] if runs and store.has_manifest else {}
    if records.keys() <= plan.records.keys():
        return {}, []
    files = {run: name for name, held, _ in store.sound_logs("curves") for run in held}
    names_in = functools.cache(lambda file: store.sound_names("agents", file))
    kin: dict[object, list[str]] = {}
    for key, record in sorted(records.items(), key=lambda item: -item[1]["steps"]):
        for family in (_lineage(record), _place(record)):
            kin.setdefault(family, []).append(key)
    found, obstacles = {}, dict[str, str]()
    for setting, seed in runs:
        new, group = plan.records[setting], plan.group_of(setting)
        parents = kin.get(_lineage(new), [])
        reasons = []
        for key in dict.fromkeys(parents + kin.get(_place(new), [])):
            old, file = records.get(key), files.get((key, seed))
            if old is None or file is None or old["steps"] > new["steps"]:
                continue
            reason = (
                _obstacle(old, new, group, names_in(file)) if key in parents else _other(old, new)
            )
            if reason is None:
                found[setting, seed] = Origin(store, file, key, _marks(old))
                break
            if old["steps"] < new["steps"]:
                reasons.append(f"its runs of {short_count(old['steps'])} steps, as {reason}")
        if reasons and (setting, seed) not in found:
            obstacles.setdefault(f"{new['algorithm']} on {new['env']}", reasons[0])
    return found, [f"{pair} starts afresh. It cannot continue {x}" for pair, x in obstacles.items()]


def _parents(plan: Plan, runs: Sequence[Run], store: Store) -> dict[Run, Origin]:
    """The origins of runs that go on from another setting's, as in population-based training."""
    files = {run: name for name, held, _ in store.sound_logs("curves") for run in held}
    records, found = store.manifest()["settings"] if files else {}, {}
    for setting, seed in runs:
        parent = plan.records[setting]["parent"]
        if (parent, seed) not in files:
            raise InputError(
                f"{store.path} lacks a run to go on from, which raised or was deleted; to search "
                f"anew, delete {store.path.parent}.json"
            )
        found[setting, seed] = Origin(store, files[parent, seed], parent, _marks(records[parent]))
    return found


def _lineage(record: Record) -> tuple[object, ...]:
    """Equal for settings that differ only in their names, budgets and number of rows."""
    code = record["code"]
    code = {k: x for k, x in code.items() if k != "task_values"} if isinstance(code, dict) else None
    texts = record["algorithm_settings"], record["env_settings"]
    return *texts, repr(code), record.get("start"), record.get("parent")


def _place(record: Record) -> tuple[object, ...]:
    return record["algorithm"], record["env"], repr(record["point"])


def _marks(record: Record) -> tuple[int, ...]:
    return tuple(Logging(record["logging"]["evaluations"]).marks(record["steps"]))


def _other(old: Record, new: Record) -> str:
    if (value := versions.other_text(old, new)) is None:
        return versions.other_conditions(old, new) or "its code has changed"
    if "steps=" in value:
        value += " (a preset's schedules follow the budget; set a constant or a fixed schedule)"
    return value


def _obstacle(old: Record, new: Record, group: Group, names: Sequence[str]) -> str | None:
    if "row_sums" not in names:
        return "their agents are damaged, or were stored by an earlier release"
    needs_replay = old["steps"] < new["steps"] or new.get("replay")
    if needs_replay and not all(any(x.startswith(b) for x in names) for b in group.buffers):
        return "they were stored without replay; set keep_replay (--keep-replay) to train on"
    had, wanted = _marks(old), _marks(new)
    early = {mark for mark in wanted if mark <= old["steps"]}
    if len(set(had)) < len(had) or len(set(wanted)) < len(wanted):
        return "they have more rows than steps"
    if missing := early - set(had):
        rows, rest = divmod(len(had) * new["steps"], old["steps"])
        mend = f"; with evaluations={rows} it could" * (not rest and rows <= MAX_EVALUATIONS)
        return f"they have no row at step {min(missing):,}{mend}"
    return None


def checkpoint(
    origins: dict[Run, Origin], runs: Sequence[Run], program: Program, marks: list[int]
) -> Arrays:
    """What the checkpoint of these runs would have held at the end of their origins."""
    store = origins[runs[0]].store
    read = functools.cache(lambda x: store.read("agents", x) | store.read("curves", x))
    places = functools.cache(lambda x: {run: i for i, run in enumerate(runs_in(read(x)))})
    own = [(origins[run].file, (origins[run].setting, run[1])) for run in runs]
    shared = set.intersection(*(set(read(file)) for file, _ in own)) - {"runs"}
    arrays = {
        name: np.stack([read(file)[name][places(file)[run]] for file, run in own])
        for name in shared
    }
    had = origins[runs[0]].marks
    ends = [had.index(mark) + 1 for mark in marks if mark <= had[-1]]
    spans = list(itertools.pairwise([0, *ends, len(had)]))
    sums = np.stack([arrays["row_sums"][:, a:b].sum(1, dtype=float) for a, b in spans], 1)
    log = arrays["log"][:, [end - 1 for end in ends]]
    merged = [row for row, (a, b) in enumerate(spans[:-1]) if b - a > 1]
    with np.errstate(invalid="ignore"):
        for name in program.averaged:
            total, weight = np.moveaxis(
                sums[..., program.totals.names.index(name)][:, merged], -1, 0
            )
            log[name][:, merged] = total if name == "episodes" else total / weight
    sums = sums.astype(np.float32)
    arrays |= {"log": log, "row_sums": sums[:, :-1], "sums": sums[:, -1]}
    return arrays | {"excess": np.zeros_like(sums[:, -1]), "reached": np.full(len(runs), had[-1])}
