"""Compiling a program in the way that suits its platform and its size."""

import threading
from collections.abc import Callable
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata

from pgjax.training import jaxprs

# Runs already occupy every core, so splitting one small operation among threads only adds waits.
_CPU_OPTIONS = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
# A single kernel cannot call the matrix library.
_KERNEL_OPTIONS = _CPU_OPTIONS | {"xla_cpu_experimental_ynn_fusion_type": ""}
_KERNEL_MULTIPLICATIONS = 4096

_KERNEL_PRIMITIVES = frozenset(
    """
    abs add add_any and argmax argmin atan2 bitcast_convert_type broadcast_in_dim ceil clamp
    closed_call concatenate cond convert_element_type copy cos cummax cumsum custom_jvp_call
    custom_vmap_call div dynamic_slice dynamic_update_slice eq erf_inv exp exp2 expm1 floor gather
    ge gt integer_pow iota is_finite jit le log log1p logistic lt max min mul ne neg nextafter not
    optimization_barrier or pad pow random_bits random_clone random_fold_in random_seed random_split
    random_unwrap random_wrap reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum rem
    reshape rev round rsqrt scan select_n shift_left shift_right_arithmetic shift_right_logical sign
    sin slice split sqrt square squeeze stack stop_gradient sub tan tanh tile transpose unstack
    while xor
    """.split()  # noqa: SIM905
)

# Tracing holds the interpreter anyway, and taking turns lets one program reuse another's traces.
TRACING = threading.RLock()


def fits_one_kernel(jaxpr: Any) -> bool:
    """Whether the program is so small that XLA's cost per operation would outweigh its work."""

    def fits(equation: Any) -> bool:
        name = equation.primitive.name
        if name == "dot_general":
            return jaxprs.multiplications(equation) <= _KERNEL_MULTIPLICATIONS
        if name.startswith("scatter"):  # at one place it becomes a plain write
            return equation.invars[1].aval.size == equation.invars[1].aval.shape[-1]
        return name in _KERNEL_PRIMITIVES

    return all(map(fits, jaxprs.equations(jaxpr)))


def _as_one_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Ask XLA's CPU backend for one native function, loops included: ten times faster if small."""

    # XLA aborts on a kernel with an unused input, so the inputs are also its outputs.
    @jax.jit
    def kernel(*args: Any) -> Any:
        return jax.lax.optimization_barrier((function(*args), args))

    def marked(*args: Any) -> Any:
        (first, *rest), structure = jax.tree.flatten(kernel(*args))
        first = set_xla_metadata(first, xla_cpu_small_call="true", inlineable="false")
        return jax.lax.optimization_barrier(jax.tree.unflatten(structure, [first, *rest]))[0]

    return marked


def compile_for(
    device: Any, function: Callable[..., Any], args: Any, small: bool, donate: tuple[int, ...] = ()
) -> Any:
    """Compile `function` for arguments of these shapes. `small` is from `fits_one_kernel`."""
    sharding = jax.sharding.SingleDeviceSharding(device)
    on_cpu = device.platform == "cpu"
    function = _as_one_kernel(function) if on_cpu and small else function
    jitted = jax.jit(function, in_shardings=sharding, out_shardings=sharding, donate_argnums=donate)
    with TRACING:
        lowered = jitted.lower(*args)
    return lowered.compile((_KERNEL_OPTIONS if small else _CPU_OPTIONS) if on_cpu else None)
