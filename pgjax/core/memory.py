"""Refusing work that cannot fit in memory, before it is compiled."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

import jax
import psutil
from rich.filesize import decimal

from pgjax.core.errors import InputError

HOST = object()

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For cgroups v2 and v1: the limit, the usage, and the usage that is only cached files.
_FILES = (
    ("memory.max", "memory.current", ("inactive_file", "active_file")),
    (
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_inactive_file", "total_active_file"),
    ),
)


def tree_bytes(tree: object) -> int:
    """The size of a pytree of arrays, or of their shapes and dtypes."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def default_devices() -> list[Any]:
    """The device or the platform that `jax.default_device` names, or else all local devices."""
    chosen = jax.default_device.value
    return jax.local_devices(backend=chosen) if isinstance(chosen, str | None) else [chosen]


def free_bytes(device: Any = None) -> int:
    """The memory available on a device, by default the first, or on the `HOST`."""
    device = device or default_devices()[0]
    if device is HOST or device.platform == "cpu":
        return max(0, min([psutil.virtual_memory().available, *_room_in_cgroups()]))
    stats = device.memory_stats() or {}
    if "bytes_limit" not in stats:  # a chunk that proves too wide is tried again narrower
        return free_bytes(HOST)
    return stats["bytes_limit"] - stats.get("bytes_in_use", 0)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether XLA could not allocate what a program or its compilation needs."""
    return "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error)


def _room_in_cgroups() -> Iterator[int]:
    """What each limit on this process leaves it, as containers and Slurm set them."""
    if not _MEMBERSHIP.exists():
        return
    for line in _MEMBERSHIP.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, (limit, usage, cache) = _CGROUPS / controllers, _FILES[bool(controllers)]
        own = PurePath(path.lstrip("/"))
        for group in (mount / part for part in (own, *own.parents)):
            # A group without a limit says "max", and a container hides the groups above it.
            with contextlib.suppress(OSError, ValueError):
                room = int((group / limit).read_text()) - int((group / usage).read_text())
                stats = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
                yield room + sum(int(stats.get(name, 0)) for name in cache)


def require_memory(what: str, needed: int, remedy: str, device: Any = None) -> None:
    """Raise `InputError` if `needed` bytes are not available."""
    free = free_bytes(device)
    if needed > free:
        raise InputError(
            f"{what} needs about {decimal(needed)} of memory, but {decimal(free)} is free; {remedy}"
        )
