"""`experiment.json`: what a folder holds, and whether a plan belongs in it."""

import functools
import json
import os
import platform
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from types import UnionType
from typing import Any

import jax

from pgjax.core import text
from pgjax.core.errors import InputError
from pgjax.core.files import DamagedFile
from pgjax.experiments.plan import Plan, Record
from pgjax.storage import format_1
from pgjax.storage.agents import FORMAT, check_format

Manifest = dict[str, Any]
_Kinds = dict[str, type | UnionType]

_PACKAGES = ("pgjax-rl", "jax", "jaxlib", "flax", "optax", "gymnax", "numpy")
_LOGGING: _Kinds = {"evaluations": int, "episodes": int, "greedy": bool, "metrics": str | None}
_TOP: _Kinds = {"logging": dict, "settings": dict, "seeds": dict, "machines": list}
_RECORD: _Kinds = {
    "steps": int,
    "point": dict,
    "protocol": dict,
    "code": dict | str | None,
    **dict.fromkeys(("task", "algorithm", "env", "algorithm_settings", "env_settings"), str),
}
_DESCRIPTION = ("algorithm", "env", "steps", "env_settings")


def read(path: Path) -> Manifest:
    """The manifest in this file, with every part that its readers rely on."""
    try:
        manifest = json.loads(path.read_bytes())
        check_format(manifest["format"], path)
        _require(manifest, _TOP)
        _require(manifest["logging"], _LOGGING)
        for machine in manifest["machines"]:
            _require(machine, {"packages": dict})
        for setting, record in manifest["settings"].items():
            _require(record, _RECORD)
            if not all(range(start, stop) for start, stop in manifest["seeds"][setting] or [()]):
                raise ValueError("a range of seeds is empty")
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DamagedFile(
            f"{path} is damaged, or is not pgjax's ({error!r:.80}); move it away and run the "
            "sweep again"
        ) from error
    return manifest


def _require(table: Mapping[str, object], kinds: _Kinds) -> None:
    for key, kind in kinds.items():
        if not isinstance(table[key], kind):
            raise TypeError(f"{key} is a {type(table[key]).__name__}")


def empty(plan: Plan) -> Manifest:
    """The manifest of a folder that holds nothing yet."""
    logging = plan.logging.record()
    return {"format": FORMAT, "logging": logging, "seeds": {}, "settings": {}, "machines": []}


def extended(manifest: Manifest, plan: Plan) -> Manifest:
    """The manifest with the plan's settings and seeds added."""
    seeds = {key: _ranges({*seeds_in(manifest, key), *plan.seeds}) for key in plan.records}
    settings = manifest["settings"] | plan.records
    return manifest | {"format": FORMAT, "settings": settings, "seeds": manifest["seeds"] | seeds}


def seeds_in(manifest: Manifest, setting: str) -> list[int]:
    """The seeds asked for with a setting."""
    return [seed for span in manifest["seeds"].get(setting, ()) for seed in range(*span)]


def _ranges(seeds: set[int]) -> list[list[int]]:
    ordered = sorted(seeds)
    starts = [seed for seed in ordered if seed - 1 not in seeds]
    stops = [seed + 1 for seed in ordered if seed + 1 not in seeds]
    return [list(span) for span in zip(starts, stops, strict=True)]


def description(record: Record) -> tuple[object, ...]:
    """A setting as the user wrote it, whatever code stood behind that."""
    algo = record["algorithm_settings"]
    algo = text.essence(algo if "stamp" in record else format_1.upgraded_settings(algo))
    return algo, *(record[field] for field in _DESCRIPTION), repr(sorted(record["point"].items()))


def difference(manifest: Manifest, plan: Plan) -> str | None:
    """Why the plan is not this experiment again, a part of it or a larger version of it."""
    for name, value in plan.logging.record().items():
        if manifest["logging"][name] != value:
            return f"its {name} is {manifest['logging'][name]}, not {value}"
    others = [record for key, record in manifest["settings"].items() if key not in plan.records]
    return _other_code(manifest, others, plan) or _other_tasks(manifest, others, plan)


def _other_tasks(manifest: Manifest, others: list[Record], plan: Plan) -> str | None:
    stored, asked = manifest["settings"], plan.records
    old_tasks, new_tasks = ({r["task"] for r in records.values()} for records in (stored, asked))
    if not others or old_tasks <= new_tasks or new_tasks <= old_tasks:
        return None
    old = next((record for record in others if record["task"] not in new_tasks), others[0])
    for new in asked.values():
        if (new["algorithm"], new["env"]) == (old["algorithm"], old["env"]):
            for field in ("steps", "algorithm_settings", "env_settings"):
                for was, now in zip(*(str(r[field]).split(", ") for r in (old, new)), strict=False):
                    if was != now:
                        return f"{field}: it has {was}, not {now}"
            return "its grid has other axes"
    return f"it has {old['algorithm']} on {old['env']}"


def _other_code(manifest: Manifest, others: list[Record], plan: Plan) -> str | None:
    """Why stored runs of a task in the plan must not stand beside those that it would train."""
    twins = {description(record): record for record in plan.records.values() if others}
    by_task: dict[tuple[str, str], list[Record]] = {}
    for record in plan.records.values():
        by_task.setdefault((record["algorithm"], record["env"]), []).append(record)
    vouched = {_shared_code(record) for record in plan.records.values()}
    for old in others:
        asked = by_task.get((old["algorithm"], old["env"]))
        if not asked:
            continue
        new = twins.get(description(old))
        if new is None and old["task"] == asked[0]["task"] and _shared_code(old) not in vouched:
            # The plan has other values on the grid's axes, so this point is traced for the check.
            new = plan.record_at(old) or asked[0]
            vouched.add(_shared_code(new))
            new = None if _shared_code(old) in vouched else new
        if new is not None:
            change = _change(old, new, manifest["machines"])
            return f"{old['algorithm']} on {old['env']}: {change}"
    return None


def _shared_code(record: Record) -> tuple[str, str, str]:
    """What is the same for all the points of a task that share a program."""
    code = record["code"]
    shared = {k: x for k, x in code.items() if k != "values"} if isinstance(code, dict) else None
    return record["algorithm"], record["env"], repr(shared)


def _change(old: Record, new: Record, machines: list[dict[str, Any]]) -> str:
    was, now = old["code"], new["code"]
    if not isinstance(was, dict):
        return (
            "it was stored in format 1, which does not record the code, and today's code gives "
            "other numbers; its results and its finished and unfinished agents still load"
        )
    if was.get("precision") != now["precision"]:
        return f"it ran with {was.get('precision')}, not {now['precision']}"
    if was.get("training") == now["training"] and was.get("scoring") == now["scoring"]:
        return "the value of a parameter has changed, such as a default of the environment's"
    if was.get("training") == now["training"]:
        return "the code of its metrics or its evaluation has changed"
    stamps = old.get("stamp", {}), new["stamp"]
    for part, owner in (("env", "environment"), ("algo", "algorithm")):
        if stamps[0].get(part) != stamps[1].get(part):
            return f"the {owner}'s code has changed, or a value that it reads"
    packages = describe_machine()["packages"]
    for name, version in (item for machine in machines for item in machine["packages"].items()):
        if packages.get(name) != version:
            return f"its code has changed, with {name} {packages.get(name)} in place of {version}"
    return "its code has changed, in pgjax, in a library or in a constant that it reads"


@functools.cache
def describe_machine() -> dict[str, Any]:
    """The package versions and the hardware of this process."""
    return {
        "python": platform.python_version(),
        "packages": {name: metadata.version(name) for name in _PACKAGES},
        "system": f"{platform.system()} {platform.machine()}",
        "cores": os.cpu_count(),
        "devices": [device.device_kind for device in jax.local_devices()],
    }
