"""The folder in which a sweep keeps its results. `docs/storage.md` gives the format."""

import contextlib
import datetime
import functools
import hashlib
import json
import os
import platform
import tempfile
import warnings
from collections.abc import Iterator, Sequence, Set
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np

from pgjax.algorithms.agents import FORMAT, check_format
from pgjax.core import files
from pgjax.core.errors import InputError
from pgjax.core.files import Arrays, DamagedFile
from pgjax.experiments.plan import Plan, Run

_MANIFEST = "experiment.json"
_FOLDERS = ("locks", "curves", "agents", "checkpoints", "arrays")
_PACKAGES = ("pgjax-rl", "jax", "jaxlib", "flax", "optax", "gymnax", "numpy")


def chunk_name(runs: Sequence[Run]) -> str:
    """The name of the files that hold these runs."""
    return hashlib.sha256(repr(list(runs)).encode()).hexdigest()[:16] + ".npz"


def runs_in(arrays: Any) -> list[Run]:
    """The runs that a file holds, in the order of its arrays' first axis."""
    return [(setting.decode(), seed) for setting, seed in arrays["runs"].tolist()]


class Store:
    """A sweep's folder. Without a path it is a temporary one, which lasts as long as the object."""

    def __init__(self, path: str | Path | None) -> None:
        self._temporary = tempfile.TemporaryDirectory(prefix="pgjax-") if path is None else None
        self._writing: dict[str, Any] = {}
        self.path = Path(self._temporary.name if self._temporary else path).expanduser().absolute()  # type: ignore[arg-type]

    @property
    def is_temporary(self) -> bool:
        return self._temporary is not None

    def manifest(self) -> dict[str, Any]:
        """The experiment's description."""
        path = self.path / _MANIFEST
        try:
            manifest = json.loads(path.read_bytes())
            version = manifest["format"]
        except (FileNotFoundError, NotADirectoryError) as error:
            raise InputError(
                f"{self.path} holds no pgjax results: it has no {_MANIFEST}"
            ) from error
        except (ValueError, KeyError, TypeError) as error:
            raise DamagedFile(f"{path} is damaged; delete it and run the sweep again") from error
        check_format(version, path)
        return manifest

    def merged(self, plan: Plan) -> dict[str, Any]:
        """The manifest with this plan added, or `InputError` if the folder holds something else."""
        logging = plan.logging.record()
        manifest: dict[str, Any] = {"format": FORMAT, "logging": logging, "seeds": {}}
        manifest |= {"settings": {}, "machines": []}
        if (self.path / _MANIFEST).exists():
            manifest = self.manifest()
            if difference := _difference(manifest, plan, logging):
                raise InputError(
                    f"{self.path} holds a different experiment ({difference}); use another folder"
                )
        elif self.path.exists() and not (self.path.is_dir() and self._only_own_files()):
            raise InputError(
                f"{self.path} exists and holds no pgjax results; choose another folder"
            )
        manifest["settings"] |= plan.records
        for setting in plan.records:
            manifest["seeds"][setting] = _ranges({*seeds_in(manifest, setting), *plan.seeds})
        return manifest

    def _only_own_files(self) -> bool:
        names = {path.name for path in self.path.iterdir() if not path.name.startswith(".")}
        return names <= set(_FOLDERS) or names > set(_FOLDERS)

    @contextlib.contextmanager
    def running(self, plan: Plan, shard: tuple[int, int]) -> Iterator[None]:
        """Record the plan, and keep other processes from working on the same shard."""
        self.merged(plan)
        for folder in _FOLDERS:
            (self.path / folder).mkdir(parents=True, exist_ok=True)
        scratch = self.path / "locks" / "shard-{}-of-{}".format(*shard)
        own = filelock.FileLock(scratch.with_suffix(".lock"))
        try:
            own.acquire(blocking=False)
        except filelock.Timeout as error:
            raise InputError(f"another process is running this sweep in {self.path}") from error
        try:
            scratch.mkdir(exist_ok=True)
            for stale in scratch.glob("*.partial"):  # left by a process killed while it wrote
                stale.unlink()
            self._writing = {"durable": not self.is_temporary, "scratch": scratch}
            with filelock.FileLock(self.path / "locks" / "manifest.lock"):
                manifest = self.merged(plan)
                for key, array in plan.arrays.items():
                    self._write("arrays", f"{key}.npz", {"array": array})
                self._write_manifest(manifest, describe_machine())
            yield
        finally:
            own.release()

    def note_machine(self, machine: dict[str, Any]) -> None:
        """Record a machine that trains runs, once."""
        with filelock.FileLock(self.path / "locks" / "manifest.lock"):
            self._write_manifest(self.manifest(), machine)

    def _write_manifest(self, manifest: dict[str, Any], machine: dict[str, Any]) -> None:
        if not any(machine.items() <= known.items() for known in manifest["machines"]):
            manifest["machines"].append({"date": datetime.date.today().isoformat(), **machine})
        with files.atomic(self.path / _MANIFEST, **self._writing) as file:
            file.write(json.dumps(manifest, indent=1).encode())

    def _write(self, folder: str, name: str, arrays: Arrays) -> None:
        files.write_arrays(self.path / folder / name, arrays, **self._writing)

    def save(self, runs: Sequence[Run], arrays: Arrays, finished: bool) -> None:
        """Store a chunk. Its curves come last, so they exist only if its agents do."""
        name = chunk_name(runs)
        index = np.array(list(runs), [("setting", "S16"), ("seed", np.int64)])
        if not finished:
            return self._write("checkpoints", name, {"runs": index, **arrays})
        states = {key: array for key, array in arrays.items() if key.startswith("state/")}
        self._write("agents", name, {"runs": index, **states})
        self._write("curves", name, {"runs": index, "log": arrays["log"]})
        return self.discard_checkpoint(name)

    def discard_checkpoint(self, name: str) -> None:
        (self.path / "checkpoints" / name).unlink(missing_ok=True)

    def read(self, folder: str, name: str) -> Arrays:
        """All the arrays of one file."""
        with files.open_arrays(self.path / folder / name) as archive:
            return dict(archive)

    def logs(
        self, folder: str, verify: Set[Run] = frozenset()
    ) -> Iterator[tuple[str, list[Run], Any]]:
        """Each readable file of "curves" or "checkpoints": its name, its runs and its log.

        A damaged file is named in a warning and passed over. A sweep gives the runs that it needs
        as `verify`: their states are read too, and damaged files are deleted.
        """
        for path in sorted((self.path / folder).glob("*.npz")):
            try:
                with files.open_arrays(path) as archive:
                    runs, log = runs_in(archive), archive["log"]
                if not verify.isdisjoint(runs):
                    _verify(self.path / ("agents" if folder == "curves" else folder) / path.name)
            except DamagedFile as error:
                if path.exists():  # else a running sweep has just finished with it
                    outcome = "are trained again" if verify else "are left out; run the sweep again"
                    warnings.warn(f"{error}; its runs {outcome}", stacklevel=2)
                if verify:
                    path.unlink(missing_ok=True)
            else:
                yield path.name, runs, log


def _verify(path: Path) -> None:
    with files.open_arrays(path) as archive:
        if member := archive.zip.testzip():
            raise DamagedFile(f"{path} is damaged (the checksum of {member} is wrong)")


def seeds_in(manifest: dict[str, Any], setting: str) -> list[int]:
    """The seeds asked for with a setting."""
    return [seed for span in manifest["seeds"].get(setting, ()) for seed in range(*span)]


def _ranges(seeds: set[int]) -> list[list[int]]:
    ordered = sorted(seeds)
    starts = [seed for seed in ordered if seed - 1 not in seeds]
    stops = [seed + 1 for seed in ordered if seed + 1 not in seeds]
    return [list(span) for span in zip(starts, stops, strict=True)]


def _difference(manifest: dict[str, Any], plan: Plan, logging: dict[str, Any]) -> str | None:
    """Why the plan is not this experiment again, a part of it or a larger version of it."""
    for name, value in logging.items():
        if manifest["logging"][name] != value:
            return f"its {name} is {manifest['logging'][name]}, not {value}"
    stored, asked = manifest["settings"], plan.records
    old_tasks, new_tasks = ({r["task"] for r in records.values()} for records in (stored, asked))
    if stored.keys() <= asked.keys() or old_tasks <= new_tasks or new_tasks <= old_tasks:
        return None
    old = next(r for key, r in stored.items() if key not in asked and r["task"] not in new_tasks)
    for new in asked.values():
        if (new["algorithm"], new["env"]) == (old["algorithm"], old["env"]):
            for field in ("steps", "algorithm_settings", "env_settings"):
                for was, now in zip(*(str(r[field]).split(", ") for r in (old, new)), strict=False):
                    if was != now:
                        return f"{field}: it has {was}, not {now}"
            return "its grid has other axes, or its code has changed"
    return f"it has {old['algorithm']} on {old['env']}"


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
