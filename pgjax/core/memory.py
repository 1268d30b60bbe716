"""Refusing work that cannot fit in memory, before it is compiled."""

import math
from typing import Any

import jax
import psutil
from rich.filesize import decimal

from pgjax.core.errors import InputError


def tree_bytes(tree: Any) -> int:
    """The size of a pytree of arrays, or of their shapes and dtypes."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def free_bytes(device: Any = None) -> int:
    """The memory available on a device, by default the first."""
    device = device or jax.local_devices()[0]
    if device.platform == "cpu":
        return psutil.virtual_memory().available
    stats = device.memory_stats()
    return stats["bytes_limit"] - stats["bytes_in_use"]


def require_memory(what: str, needed: int, remedy: str, device: Any = None) -> None:
    """Raise `InputError` if `needed` bytes are not available."""
    free = free_bytes(device)
    if needed > free:
        raise InputError(
            f"{what} needs about {decimal(needed)} of memory, but {decimal(free)} is free; {remedy}"
        )
