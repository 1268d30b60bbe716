"""What a folder holds and whether a sweep is at work in it, and deleting its older versions."""

import contextlib
import json
import os
import socket
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from pgjax.core import files
from pgjax.core.deferred import pd
from pgjax.experiments.manifest import Manifest, seeds_in
from pgjax.experiments.plan import Run
from pgjax.experiments.progress import Show
from pgjax.experiments.store import Store

_FILE = "progress.json"
_BEAT_SECONDS = 2
# A sweep on another machine that is silent for so long has died.
_SILENT_SECONDS = 120


class Pulse(NamedTuple):
    """The last sign of a sweep's process. Times are seconds since 1970."""

    host: str
    pid: int
    created: float
    began: float
    time: float
    steps: int
    total_steps: int
    runs: int
    total_runs: int

    @property
    def is_alive(self) -> bool:
        if self.host != socket.gethostname():
            return time.time() - self.time < _SILENT_SECONDS
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(self.pid)
            is_same = abs(process.create_time() - self.created) < _BEAT_SECONDS
            return is_same and process.status() != psutil.STATUS_ZOMBIE
        return False


@contextlib.contextmanager
def heartbeat(folder: Path, total_steps: int, total_runs: int, show: Show) -> Iterator[Show]:
    """Yield `show`, which now also keeps a `Pulse` in the folder. Only a kill leaves one behind."""
    process = socket.gethostname(), os.getpid(), psutil.Process().create_time(), time.time()
    written = 0.0

    def beat(steps: int, runs: int) -> None:
        nonlocal written
        show(steps, runs)
        if time.time() > written + _BEAT_SECONDS:
            written = time.time()
            pulse = Pulse(*process, written, steps, total_steps, runs, total_runs)
            with files.atomic(folder / _FILE, durable=False) as file:
                file.write(json.dumps(pulse._asdict()).encode())

    try:
        yield beat
    finally:
        (folder / _FILE).unlink(missing_ok=True)


def pulses(store: Store) -> dict[str, Pulse]:
    """By shard, the sweeps that are running in the folder or were killed there."""
    found = {}
    for path in sorted(store.path.glob(f"locks/shard-*/{_FILE}")):
        with contextlib.suppress(FileNotFoundError, ValueError, TypeError):
            found[path.parent.name] = Pulse(**json.loads(path.read_bytes()))
    return found


def versions(store: Store) -> pd.DataFrame:
    """A row for each version, with the counts of its runs."""
    manifest, seen = store.manifest(), set[Run]()
    counts: dict[str, Counter[str]] = {}
    for column, folder in (
        ("finished", "curves"),
        ("raised", "failures"),
        ("begun", "checkpoints"),
    ):
        runs = {run for _, held, _ in store.sound_logs(folder) for run in held} - seen
        counts[column], seen = Counter(setting for setting, _ in runs), seen | runs
    rows = [
        {"algorithm": version["algorithm"], "env": version["env"], "version": version["number"]}
        | {name: version[name] for name in ("current", "date")}
        | {"settings": len(version["settings"])}
        | {"runs": sum(len(seeds_in(manifest, key)) for key in version["settings"])}
        | {name: sum(count[key] for key in version["settings"]) for name, count in counts.items()}
        | {"change": version["change"]}
        for version in manifest["versions"]
    ]
    return pd.DataFrame(rows)


def prune(path: str | Path) -> pd.DataFrame:
    """Delete the folder's versions that are not current, and return their rows of `versions`."""

    def current(manifest: Manifest) -> Manifest:
        kept = [version for version in manifest["versions"] if version["current"]]
        ids = {key for version in kept for key in version["settings"]}
        tables = {
            name: {key: x for key, x in manifest[name].items() if key in ids}
            for name in ("settings", "seeds")
        }
        return manifest | tables | {"versions": kept}

    store = Store(path)
    before = versions(store)
    store.forget(current)
    return before[~before["current"]].reset_index(drop=True)
