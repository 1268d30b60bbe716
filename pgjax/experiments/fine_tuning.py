"""`start=`: runs that begin with what a stored agent has learned."""

import copy
import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pgjax.core import text
from pgjax.core.errors import InputError
from pgjax.core.files import Arrays
from pgjax.core.trees import Tree
from pgjax.experiments.grid import Start, Task
from pgjax.experiments.labels import method_name
from pgjax.experiments.results import Results
from pgjax.storage import format_1, replay
from pgjax.storage.agents import read_archive
from pgjax.storage.paths import named_leaves

# Without these the policy would be another one.
_ESSENTIAL = re.compile(r"state(/inner)*/(params|normalizer/obs)(/|$)")


def started(tasks: Sequence[Task], source: Results | Path, seeds: Sequence[int]) -> list[Task]:
    """Copies of the tasks that begin with the agents of these results, or of this file."""
    copies = list(map(copy.copy, tasks))
    shared = _from_file(source.expanduser()) if isinstance(source, Path) else None
    for task in copies:
        task.start = _from_results(source, task, seeds) if isinstance(source, Results) else shared
        assert task.start is not None
        for setting in task.settings():
            if (stored := task.start.head) != (wanted := _head(text.describe(setting.algo))):
                raise InputError(
                    f"the agent to start from has the value head {stored}, whose outputs "
                    f"{wanted} would misread; keep the head and its support"
                )
    return copies


def _head(settings: str) -> str:
    """What decides the meaning of a value head's outputs, from an algorithm's text."""
    found = re.search(r"\bhead=([\w.]+)\(([^()]*)", settings)
    kind, fields = found.groups() if found else ("ScalarHead", "")
    ends = re.findall(r"\b(?:low|high|smoothing)=[^,]+", fields)
    return f"{kind}({', '.join(ends)})"


def _from_file(path: Path) -> Start:
    """Every seed starts from the agent that `save_agent` wrote."""
    stored, record = read_archive(path)
    arrays = {name: x for name, x in stored.items() if name.startswith("state/")}
    content = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        content.update(name.encode() + array.tobytes())
    return Start(
        content.hexdigest()[:16],
        lambda seed, like: learned(arrays, like),
        _head(record["algorithm_settings"]),
    )


def _from_results(results: Results, task: Task, seeds: Sequence[int]) -> Start:
    """Seed k starts from the stored seed k, so that the runs stay independent."""
    found = results.settings
    for field, name in (("algorithm", task.name), ("env", task.env_name)):
        found = {key: x for key, x in found.items() if x[field] == name} or found
    if len(found) > 1:
        names = dict.fromkeys(f"{results.name(key)} on {x['env']}" for key, x in found.items())
        raise InputError(
            f"{task.name} on {task.env_name} could start from {' or '.join(list(names)[:4])}; "
            "narrow the results with select()"
        )
    ((setting, record),) = found.items()
    final = results.scores()
    sound = set(final.loc[(final["setting"] == setting) & ~final["diverged"], "seed"])
    if missing := [seed for seed in seeds if seed not in sound]:
        raise InputError(
            f"{method_name(record)} has no finished, sound run with seed {missing[0]} to start "
            "from; ask for the seeds that it has, or start all from one file of save_agent"
        )
    runs = results.runs
    return Start(
        runs.stored_id(setting),
        lambda seed, like: learned(runs.state(setting, seed), like),
        _head(record["algorithm_settings"]),
    )


def learned(stored: Arrays, like: Tree) -> Arrays:
    """Those of one stored state's arrays that a fresh state like this one takes over."""
    if format_1.is_format_1(stored):
        stored = format_1.upgraded_state(stored, replay.as_stored(like, stored), ())
    wanted, afresh = named_leaves(like), (*_afresh(like, "state/"), *replay.buffers(like))
    kept = {}
    for name in sorted(wanted.keys() | stored.keys()):
        have, need = (_kind(x.get(name)) for x in (stored, wanted))
        if have == need and not f"{name}/".startswith(afresh):
            kept[name] = stored[name]
        elif have != need and _ESSENTIAL.match(name):
            raise InputError(
                f"the agent to start from has {have} as {name}, where {need} is needed; the "
                "network, the spaces, normalize_observations and any wrapper must be the same"
            )
    return kept


def _kind(array: Tree) -> str:
    if array is None:
        return "nothing"
    # NumPy stores bfloat16 as raw bytes.
    is_raw = isinstance(array.dtype, np.dtype) and array.dtype.kind == "V"
    return f"{'bfloat16' if is_raw else array.dtype}{list(array.shape)}"


def _afresh(state: Tree, path: str) -> list[str]:
    declared = (vars(base).get("afresh", ()) for base in type(state).__mro__)
    inner = _afresh(state.inner, f"{path}inner/") if hasattr(state, "inner") else []
    return [f"{path}{name}/" for names in declared for name in names] + inner
