"""Versions: the settings of one algorithm on one environment that may stand side by side.

A folder keeps every version. The one last asked for is current, and only that is in the default
view.
"""

import datetime
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from pgjax.experiments.labels import short_count, task_name
from pgjax.experiments.manifest import Manifest, Version, describe_machine, description
from pgjax.experiments.plan import Plan, Record, Tables

# What a record holds of its identity, besides its texts, its budget and its code.
_CONDITIONS = {
    "start": "it starts from other agents",
    "parent": "it goes on from another run",
    "replay": "keep_replay has changed",
}


LEAVES = "leaves the default view"
_OTHER_CODE = "its code has changed"


class _Change(NamedTuple):
    text: str
    is_of_code: bool = False


def updated(manifest: Manifest, plan: Plan, tables: Tables) -> tuple[list[Version], list[str]]:
    """The folder's versions once it has the plan, and a line on each that leaves the view."""
    versions, notes, edited = [dict(x) for x in manifest["versions"]], [], list[Record]()
    by_pair: dict[tuple[str, str], list[Version]] = {pair: [] for pair in plan.pairs}
    for version in versions:
        by_pair.setdefault((version["algorithm"], version["env"]), []).append(version)
    today = datetime.date.today().isoformat()
    for (name, env), asked in plan.pairs.items():
        known = sorted(by_pair.pop((name, env)), key=lambda x: (not x["current"], -x["number"]))
        changes, chosen = [], None
        for version in known:
            if (change := _change(version, asked, manifest, plan)) is None:
                chosen = version
                break
            changes.append(change)
        if chosen is None:
            chosen = {"algorithm": name, "env": env, "number": 0, "date": today}
            chosen |= {"change": changes[0].text if changes else "", "settings": {}}
            versions.append(chosen)
        if changes and known[0]["current"]:
            stays = f"version {known[0]['number']} stays on the disk"
            notes.append(f"{name} on {env}: {changes[0].text}; {stays}")
            edited += _records(known[0], manifest)[:1] * changes[0].is_of_code
        for version in known:
            version["current"] = False
            version.pop("aside", None)
        first = next(iter(asked.values()))
        chosen |= {"current": True, "task": first["task"], "ablated": first["ablated"]}
        chosen["settings"] = chosen["settings"] | {key: x["point"] for key, x in asked.items()}
    notes += _reviewed(
        [x for others in by_pair.values() for x in others], manifest, plan, edited, tables
    )
    _number(versions)
    return versions, notes


def _reviewed(
    unasked: list[Version], manifest: Manifest, plan: Plan, edited: list[Record], tables: Tables
) -> list[str]:
    """Set aside the versions that no longer fit the others, and bring back those that do."""
    notes, shown = [], list(plan.records.values())
    for version in sorted(unasked, key=lambda x: not x["current"]):
        pair, own = f"{version['algorithm']} on {version['env']}", _records(version, manifest)
        if version["current"]:
            is_doubted = any(_doubts(own[0], plan, edited)) or plan.finds_edited(own[0], tables)
            reason = _clash(own, plan.records.values())
            if not reason and is_doubted and not plan.trains_as_stored(own[0], tables):
                reason = _OTHER_CODE
            if reason:
                version |= {"current": False, "aside": reason}
                notes.append(f"{pair} {LEAVES}, as {reason}; it stays on the disk")
        elif version.get("aside") and not _clash(own, shown):
            is_doubted = version["aside"] == _OTHER_CODE or any(_doubts(own[0], plan, edited))
            if not plan.finds_edited(own[0], tables) and (
                not is_doubted or plan.trains_as_stored(own[0], tables)
            ):
                version["current"] = True
                del version["aside"]
                notes.append(f"{pair} is back in the default view")
        shown += own if version["current"] else []
    return notes


def _number(versions: list[Version]) -> None:
    """Number the new ones so that, across environments, a number stands for one method."""
    by_name: dict[str, list[Version]] = {}
    for version in versions:
        by_name.setdefault(version["algorithm"], []).append(version)
    for own in by_name.values():
        new = [x for x in own if not x["number"]]
        kept = max((x["number"] for x in own if x["current"]), default=0)
        only_grows = kept and not any(x["change"] for x in new)
        number = kept if only_grows else 1 + max(x["number"] for x in own)
        for version in new:
            version["number"] = number


def _records(version: Version, manifest: Manifest) -> list[Record]:
    return [manifest["settings"][key] | {"point": x} for key, x in version["settings"].items()]


def _change(
    version: Version, asked: dict[str, Record], manifest: Manifest, plan: Plan
) -> _Change | None:
    """Why the version's runs must not stand beside those asked for."""
    stored = zip(version["settings"], _records(version, manifest), strict=True)
    others, first = [x for key, x in stored if key not in asked], next(iter(asked.values()))
    if not others:
        return None
    twins = {description(record): record for record in asked.values()}
    is_format_1 = not isinstance(others[0]["code"], dict)  # whose hash of the task is another
    if version["task"] != first["task"] and not (is_format_1 and description(others[0]) in twins):
        alike = (x for x in asked.values() if x["point"] == others[0]["point"])
        return _Change(_other_task(others[0], next(alike, first)))
    vouched = {shared_code(record) for record in asked.values()}
    for old in others:
        if reason := other_conditions(old, first):
            return _Change(reason)
        new = twins.get(description(old))
        if new is None and shared_code(old) not in vouched:
            # The plan has other values on the grid's axes, so this point is traced for the check.
            new = plan.record_at(old) or first
            vouched.add(shared_code(new))
            new = None if shared_code(old) in vouched else new
        if new is not None:
            return _Change(_other_code(old, new, manifest), is_of_code=True)
    return None


def other_conditions(old: Record, new: Record) -> str | None:
    """How two settings differ in what they log, start from or keep."""
    for name, value in new["logging"].items():
        if old["logging"][name] != value:
            return f"{name} was {old['logging'][name]}, and is {value}"
    return next((said for key, said in _CONDITIONS.items() if old.get(key) != new.get(key)), None)


def other_text(old: Record, new: Record) -> str | None:
    """The first value in which two settings differ."""
    if class_of(old) != class_of(new):
        return f"{class_of(old)} has become {class_of(new)}"
    for field in ("algorithm_settings", "env_settings"):
        for was, now in zip(old[field].split(", "), new[field].split(", "), strict=False):
            if was != now and "array('" in was and "array('" in now:  # hashes tell nothing
                return f"the values in {re.split('[=:]', _trimmed(was))[0]} have changed"
            if was != now:
                return f"{_trimmed(was)} has become {_trimmed(now)}"
    return None


def class_of(record: Record) -> str:
    """The name of the algorithm's class."""
    return record["algorithm_settings"].partition("(")[0]


def _trimmed(part: str) -> str:
    part = part.partition("(")[2] if re.match(r"[\w.]+\(\w+=", part) else part
    return part.rstrip(")") if part.count(")") > part.count("(") else part


def _other_task(old: Record, new: Record) -> str:
    if old["steps"] != new["steps"]:
        return f"its budget was {short_count(old['steps'])}, and is {short_count(new['steps'])}"
    is_same_grid = old["point"].keys() == new["point"].keys()
    return (is_same_grid and other_text(old, new)) or "its grid has other axes"


def shared_code(record: Record) -> str:
    """What is the same for all the points of a task that share a program."""
    code = record["code"]
    return repr(
        {k: x for k, x in code.items() if k != "values"} if isinstance(code, dict) else code
    )


def _other_code(old: Record, new: Record, manifest: Manifest) -> str:
    was, now = old["code"], new["code"]
    if not isinstance(was, dict):
        return "it was stored in format 1, and today's code gives other numbers"
    if was.get("precision") != now["precision"]:
        return f"it ran with {was.get('precision')}, not {now['precision']}"
    if was.get("training") == now["training"] and was.get("scoring") == now["scoring"]:
        return "the value of a parameter has changed, such as a default of the environment's"
    if was.get("training") == now["training"]:
        return "the code of its metrics or its evaluation has changed"
    for part, owner in (("env", "environment"), ("algo", "algorithm")):
        if stamp_of(old, part) != stamp_of(new, part):
            return f"the {owner}'s code has changed, or a value that it reads"
    packages = describe_machine()["packages"]
    for name, version in (
        x for machine in manifest["machines"] for x in machine["packages"].items()
    ):
        if packages.get(name) != version:
            return f"its code has changed, with {name} {packages.get(name)} in place of {version}"
    return "its code has changed, in pgjax, in a library or in a constant that it reads"


def stamp_of(record: Record, part: str) -> str | None:
    """The fingerprint of the user's code in a setting's "algo" or "env"."""
    return record.get("stamp", {}).get(part)


def is_evaluated(record: Record) -> bool:
    return bool(record["logging"]["evaluations"] and record["logging"]["episodes"])


def scoring_of(record: Record) -> str:
    """How a setting's runs are scored. Those that differ in this cannot be compared."""
    if not is_evaluated(record):
        return "by training returns"
    return "by the policy's mode" if record["logging"]["greedy"] else "by evaluation"


def has_other_env(one: Record, other: Record) -> bool:
    """Whether two settings' environments differ in their text or in a value."""
    values = {x["code"]["values"][16:] for x in (one, other) if isinstance(x["code"], dict)}
    return one["env_settings"] != other["env_settings"] or len(values) > 1


def _clash(stored: list[Record], others: Collection[Record]) -> str | None:
    """Why a version must not stand in one table with these settings."""
    old, new = stored[0], next(iter(others))
    if scoring_of(old) != scoring_of(new):
        return f"it was scored {scoring_of(old)}, not {scoring_of(new)}"
    tasks = {task_name(record): record for record in stored}
    for other in others:
        if other["algorithm"] == old["algorithm"] and class_of(other) != class_of(old):
            return f"that name now stands for {class_of(other)}"
        if other["env"] == old["env"] and has_other_env(tasks.get(task_name(other), other), other):
            return f"{old['env']} is now another environment"
    return None


def _doubts(old: Record, plan: Plan, edited: list[Record]) -> Iterator[bool]:
    """Signs that code has changed which the setting shares with the plan. A trace then decides."""
    for part, name in (("algo", "algorithm"), ("env", "env")):
        for asked in plan.pairs.values():
            new = next(iter(asked.values()))
            yield old[name] == new[name] and stamp_of(old, part) != stamp_of(new, part)
        for record in edited:
            yield stamp_of(old, part) is not None and stamp_of(old, part) == stamp_of(record, part)
    yield from (old["algorithm"] == record["algorithm"] for record in edited)
