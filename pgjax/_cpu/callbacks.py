"""Calling Python from a running program. On a CPU it works in XLA's buffers, 20 times faster."""

import ctypes
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from pgjax._cpu.kernels import on_cpu

Filler = Callable[[list[np.ndarray], list[np.ndarray]], None]
"""`fill(outputs, inputs)` writes every element of the outputs."""

_thread = threading.local()


def call_host(
    fill: Filler, shapes: Sequence[jax.ShapeDtypeStruct], *inputs: jax.Array
) -> list[jax.Array]:
    """The arrays that `fill` writes. Under `vmap` it is called once, with leading axes on all.

    It must be pure, as XLA may drop or repeat a call. No gradient passes.
    """
    inputs, shapes = jax.lax.stop_gradient(inputs), list(shapes)
    if on_cpu():
        in_place = functools.partial(_in_buffers, fill)
        return buffer_callback(in_place, shapes, vmap_method="broadcast_all")(*inputs)
    outputs = tuple((x.shape, x.dtype) for x in shapes)
    copying = functools.partial(_in_new_arrays, fill, outputs, inputs[0].ndim)
    return jax.pure_callback(copying, shapes, *inputs, vmap_method="broadcast_all")


def _in_buffers(fill: Filler, context: object, outputs: list[Any], *inputs: Any) -> None:
    if not hasattr(_thread, "is_kept"):
        # Python would build its state for XLA's thread anew at each call, a page fault included.
        ctypes.pythonapi.PyGILState_Ensure()
        _thread.is_kept = True
    fill(list(map(np.asarray, outputs)), list(map(np.asarray, inputs)))


def _in_new_arrays(
    fill: Filler, shapes: Sequence[tuple[tuple[int, ...], np.dtype]], rank: int, *inputs: Any
) -> list[np.ndarray]:
    batch = inputs[0].shape[: inputs[0].ndim - rank]
    outputs = [np.empty(batch + shape, dtype) for shape, dtype in shapes]
    fill(outputs, list(map(np.asarray, inputs)))
    return outputs
