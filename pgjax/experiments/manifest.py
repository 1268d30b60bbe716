"""`experiment.json`: what a folder holds."""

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
Version = dict[str, Any]
"""One entry of a manifest's `versions`. `docs/storage.md` lists its keys."""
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
_VERSION: _Kinds = {"number": int, "current": bool, "settings": dict, "ablated": list}
_VERSION |= dict.fromkeys(("algorithm", "env", "task", "date", "change"), str)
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
            _require(record.setdefault("logging", manifest["logging"]), _LOGGING)
        if "versions" not in manifest:
            manifest["versions"] = _first_versions(manifest)
        for version in manifest["versions"]:
            _require(version, _VERSION)
            if not version["settings"] or version["settings"].keys() - manifest["settings"].keys():
                raise ValueError("a version's settings are missing")
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DamagedFile(
            f"{path} is damaged, or is not pgjax's ({error!r:.80}); move it away and run the "
            "sweep again"
        ) from error
    return manifest


def _first_versions(manifest: Manifest) -> list[Version]:
    """Format 1 held one version of each algorithm on each environment."""
    versions: dict[tuple[str, str], Version] = {}
    date = next((machine.get("date", "") for machine in manifest["machines"]), "")
    for key, record in manifest["settings"].items():
        first: Version = {name: record[name] for name in ("algorithm", "env", "task")} | {
            "settings": {}
        }
        first |= {"number": 1, "current": True, "ablated": [], "date": date, "change": ""}
        version = versions.setdefault((record["algorithm"], record["env"]), first)
        version["settings"][key] = record["point"]
    return list(versions.values())


def _require(table: Mapping[str, object], kinds: _Kinds) -> None:
    for key, kind in kinds.items():
        if not isinstance(table[key], kind):
            raise TypeError(f"{key} is a {type(table[key]).__name__}")


def empty(plan: Plan) -> Manifest:
    """The manifest of a folder that holds nothing yet."""
    lists: Manifest = {"seeds": {}, "settings": {}, "versions": [], "machines": []}
    return {"format": FORMAT, "logging": plan.logging.record(), **lists}


def extended(manifest: Manifest, plan: Plan) -> Manifest:
    """The manifest with the plan's settings and seeds added."""
    seeds = {key: ranges({*seeds_in(manifest, key), *plan.seeds}) for key in plan.records}
    settings = manifest["settings"] | plan.records
    latest = {"format": FORMAT, "logging": plan.logging.record()}
    return manifest | latest | {"settings": settings, "seeds": manifest["seeds"] | seeds}


def seeds_in(manifest: Manifest, setting: str) -> list[int]:
    """The seeds asked for with a setting."""
    return [seed for span in manifest["seeds"].get(setting, ()) for seed in range(*span)]


def ranges(seeds: set[int]) -> list[list[int]]:
    """The seeds as `[start, stop)` pairs."""
    ordered = sorted(seeds)
    starts = [seed for seed in ordered if seed - 1 not in seeds]
    stops = [seed + 1 for seed in ordered if seed + 1 not in seeds]
    return [list(span) for span in zip(starts, stops, strict=True)]


def description(record: Record) -> tuple[object, ...]:
    """A setting as the user wrote it, whatever code stood behind that."""
    algo = record["algorithm_settings"]
    algo = text.essence(algo if "stamp" in record else format_1.upgraded_settings(algo))
    return algo, *(record[field] for field in _DESCRIPTION), repr(sorted(record["point"].items()))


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
