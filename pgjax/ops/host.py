"""Calling NumPy code on values that may be traced."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from pgjax.core.env import is_traced
from pgjax.core.errors import InputError


def on_host(function: Callable[..., Any], failed: Any, *args: Any) -> Any:
    """`function(*args)`, where `function` takes and returns NumPy arrays, with floats in float64.

    Under `jit` or `vmap` the answer is rounded to JAX's precision and carries no gradient. A
    running program cannot raise `InputError`, so it gets `failed`, which has the answer's shapes.
    """
    leaves, structure = jax.tree.flatten(args)
    traced = {i: jax.lax.stop_gradient(leaf) for i, leaf in enumerate(leaves) if is_traced(leaf)}
    known = [None if i in traced else leaf for i, leaf in enumerate(leaves)]

    def call(values: dict[int, Any]) -> Any:
        arrays = [np.asarray(values.get(i, leaf)) for i, leaf in enumerate(known)]
        widened = [x.astype(float, copy=False) if x.dtype.kind == "f" else x for x in arrays]
        return function(*jax.tree.unflatten(structure, widened))

    if not traced:
        return call({})
    failed = jax.tree.map(lambda x: np.asarray(x, jax.dtypes.result_type(x)), failed)

    def callback(values: dict[int, Any]) -> Any:
        try:
            return jax.tree.map(lambda x, like: np.asarray(x, like.dtype), call(values), failed)
        except InputError:
            return failed

    return jax.pure_callback(callback, failed, traced, vmap_method="sequential")
