"""What it took to choose a setting. That stays with its values, wherever they are trained again."""

from collections.abc import Mapping, Sequence
from typing import Any

from pgjax.experiments.labels import Record, method_name, task_name
from pgjax.experiments.manifest import Manifest, seeds_in
from pgjax.experiments.plan import Plan

COUNTS = ("settings", "runs", "steps")

Search = dict[str, Any]
"""A record's `search`: the `COUNTS`, the `strategy`, and where `tune` keeps its trials."""


def of_choice(rivals: Sequence[Record], runs: Sequence[int]) -> Search | None:
    """The cost of choosing among these settings with so many runs each, and of a search before."""
    earlier = next((x["search"] for x in rivals if "search" in x), None)
    if len(rivals) == 1:
        return earlier
    steps = sum(count * x["steps"] for count, x in zip(runs, rivals, strict=True))
    search = earlier or {"strategy": "grid"}
    spent = zip(COUNTS, (len(rivals), sum(runs), steps), strict=True)
    return search | {name: int(count) + search.get(name, 0) for name, count in spent}


def inherit(plan: Plan, manifest: Manifest) -> None:
    """Note in the plan the folder's search or grid that each of its lone settings came from."""

    def values(record: Mapping[str, Any]) -> tuple[str, str]:
        return record["algorithm_settings"], record["env_settings"]

    lone = [
        record
        for key, record in plan.records.items()
        if "search" not in record and not record["untouched"] and not plan.task_of(key).grid
    ]
    if not lone:
        return
    found: dict[tuple[str, str], Search] = {}
    for version in manifest["versions"]:
        groups: dict[tuple[str, str], dict[str, Record]] = {}
        for key, point in version["settings"].items():
            record = manifest["settings"][key] | {"point": point, "ablated": version["ablated"]}
            groups.setdefault((method_name(record), task_name(record)), {})[key] = record
        for own in groups.values():
            runs = [len(seeds_in(manifest, key)) for key in own]
            if search := of_choice(list(own.values()), runs):
                found |= dict.fromkeys(map(values, own.values()), search)
    for record in lone:
        if values(record) in found:
            record |= {"search": found[values(record)], "tuned": "tuned"}
