"""Going on with a sweep of format 1, whose records do not say what code made them.

One stored run of each program is trained again. If today's code arrives at the same log and the
same state, the stored runs count as its own, and keep their ids.
"""

import math

import numpy as np

from pgjax.core.files import Arrays
from pgjax.core.memory import default_devices
from pgjax.experiments import jobs, manifest
from pgjax.experiments.plan import Group, Plan
from pgjax.experiments.store import Store, runs_in


def adopt(plan: Plan, store: Store, verify: bool) -> None:
    """Give the plan's settings the ids under which the folder has them, where those differ."""
    if not store.has_manifest:
        return
    stored = store.manifest()
    logging = plan.logging.record()
    records = [(key, x) for key, x in stored["settings"].items() if x["logging"] == logging]
    ids = {record["identity"]: key for key, record in records if "identity" in record}
    unknown = {
        manifest.description(x): key for key, x in records if not isinstance(x["code"], dict)
    }
    for group in plan.groups if unknown else ():
        if any(
            "start" in plan.records[key] or "parent" in plan.records[key] for key in group.leaves
        ):
            continue
        twins = {key: unknown.get(manifest.description(plan.records[key])) for key in group.leaves}
        found = {new: old for new, old in twins.items() if old}
        if found and (not verify or _is_reproduced(plan, group, found, store)):
            ids |= found
    # A task's id hashes its fields, of which there are more today.
    pairs = [
        (plan.records[x], stored["settings"][ids[x]]) for x in ids.keys() & plan.records.keys()
    ]
    tasks = {new["task"]: old["task"] for new, old in pairs if new["point"] == old["point"]}
    for record in plan.records.values():
        record["task"] = tasks.get(record["task"], record["task"])
    plan.rename(ids)


def _is_reproduced(plan: Plan, group: Group, ids: dict[str, str], store: Store) -> bool:
    settings = {old: new for new, old in ids.items()}
    for logs, states in (("curves", "agents"), ("checkpoints", "checkpoints")):
        for name, runs, log in store.logs(logs):
            if run := next((run for run in runs if run[0] in settings), None):
                arrays = store.read(states, name)
                place = runs_in(arrays).index(run)
                arrays = {key: x[place] for key, x in (arrays | {"log": log}).items()}
                job = jobs.Job(group, [(settings[run[0]], run[1])], 1)
                return _retrains_to(job, plan.logging.marks(group.steps), arrays)
    return True  # nothing was stored


def _retrains_to(job: jobs.Job, marks: list[int], stored: Arrays) -> bool:
    program, log, device = job.group.program, stored["log"], default_devices()[0]
    marks = marks[: len(log)] + ([int(stored["reached"])] if len(log) < len(marks) else [])
    found = None
    for rows in sorted({1, len(marks)}):  # other code usually shows in the first row
        found = jobs.train_leg(program, job.inputs(marks[:rows]), found, math.inf, device, False)
        if not _agree(_columns(found["log"][0, : len(log)]), _columns(log[:rows])):
            return False
    assert found is not None
    learned = {key: x for key, x in stored.items() if "/params" in key or "/steps/" in key}
    return _agree({key: x[0] for key, x in found.items()}, learned)


def _columns(log: np.ndarray) -> Arrays:
    return {name: log[name] for name in log.dtype.names or ()}


def _agree(found: Arrays, stored: Arrays) -> bool:
    """Rounding, which differs between releases, stays this small only where it steers nothing."""
    return all(
        np.shape(found.get(key, ())) == np.shape(x)
        and np.allclose(found[key], x, rtol=1e-4, atol=1e-5, equal_nan=True)
        for key, x in stored.items()
    )
