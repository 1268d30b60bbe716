"""Compiling a program in the way that suits its platform and its size."""

import math
import threading
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr

from pgjax._cpu import jaxprs
from pgjax._cpu.kernels import as_one_kernel
from pgjax.core.trees import Tree

_LIBRARY = "xla_cpu_experimental_ynn_fusion_type"
_CPU_OPTIONS: dict[str, Any] = {
    # Runs already occupy every core, so splitting a small operation among threads only adds waits.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_prefer_vector_width": 512,  # where the processor has it
    # The library's sums round by the number of cores, and its products do not.
    _LIBRARY: "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
}
# A single kernel cannot call the matrix library.
_KERNEL_OPTIONS = _CPU_OPTIONS | {_LIBRARY: ""}
# XLA keeps a product of fewer multiplications on one thread.
_SHARED_AMONG_THREADS = 2**16

# Tracing holds the interpreter anyway, and taking turns lets one program reuse another's traces.
TRACING = threading.RLock()


def with_steady_products(jaxpr: Jaxpr) -> Jaxpr:
    """The jaxpr, with matrix products whose rounding ignores the number of cores.

    XLA gives xᵀy, which every weight's gradient is, to a routine that splits the sum among its
    threads. With xᵀ written out, the product goes to one that does not.
    """
    return jaxprs.replaced(jaxpr, _written_out)


def _written_out(equation: Any) -> Callable[..., jax.Array] | None:
    if equation.primitive.name != "dot_general":
        return None
    (summed, others), batch = equation.params["dimension_numbers"]
    left, right = (var.aval for var in equation.invars)
    is_usual = summed == (left.ndim - 1,)
    if is_usual or batch[0] or jaxprs.multiplications(equation) < _SHARED_AMONG_THREADS:
        return None
    if len(summed) in (0, left.ndim, right.ndim):  # no sum, or a product with a vector
        return None
    options = {name: equation.params[name] for name in ("precision", "preferred_element_type")}

    def rows(x: jax.Array, axes: tuple[int, ...]) -> jax.Array:
        x = jnp.moveaxis(x, axes, range(len(axes)))
        return x.reshape(math.prod(x.shape[: len(axes)]), -1)

    def product(x: jax.Array, y: jax.Array) -> jax.Array:
        x, y, barrier = rows(x, summed), rows(y, others), jax.lax.optimization_barrier
        if x.size < y.size:  # transpose the smaller
            out = barrier(jax.lax.dot(barrier(x.T), y, **options))
        else:
            out = barrier(jax.lax.dot(barrier(y.T), x, **options)).T
        return out.reshape(equation.outvars[0].aval.shape)

    return product


def compile_for(
    device: Any,
    function: Callable[..., Tree],
    args: Tree,
    form: Literal["plain", "cpu", "kernel"],
    donate: tuple[int, ...] = (),
) -> jax.stages.Compiled:
    """Compile `function` for arguments of these shapes. A "kernel" has passed `fits_one_kernel`."""
    sharding = jax.sharding.SingleDeviceSharding(device)
    function = as_one_kernel(function) if form == "kernel" else function
    jitted = jax.jit(function, in_shardings=sharding, out_shardings=sharding, donate_argnums=donate)
    with TRACING:
        lowered = jitted.lower(*args)
    return lowered.compile({"plain": None, "cpu": _CPU_OPTIONS, "kernel": _KERNEL_OPTIONS}[form])
