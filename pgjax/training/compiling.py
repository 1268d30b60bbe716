"""Compiling a program in the way that suits its platform and its size."""

import threading
from collections.abc import Callable
from typing import Any

import jax

from pgjax.ops.kernels import as_one_kernel

# Runs already occupy every core, so splitting one small operation among threads only adds waits.
_CPU_OPTIONS: dict[str, Any] = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_prefer_vector_width": 512,  # where the processor has it
}
# A single kernel cannot call the matrix library.
_KERNEL_OPTIONS = _CPU_OPTIONS | {"xla_cpu_experimental_ynn_fusion_type": ""}

# Tracing holds the interpreter anyway, and taking turns lets one program reuse another's traces.
TRACING = threading.RLock()


def compile_for(
    device: Any, function: Callable[..., Any], args: Any, small: bool, donate: tuple[int, ...] = ()
) -> Any:
    """Compile `function` for arguments of these shapes. `small` is from `fits_one_kernel`."""
    sharding = jax.sharding.SingleDeviceSharding(device)
    on_cpu = device.platform == "cpu"
    function = as_one_kernel(function) if on_cpu and small else function
    jitted = jax.jit(function, in_shardings=sharding, out_shardings=sharding, donate_argnums=donate)
    with TRACING:
        lowered = jitted.lower(*args)
    return lowered.compile((_KERNEL_OPTIONS if small else _CPU_OPTIONS) if on_cpu else None)
