"""For tests whose time goes into compiling a program that then runs for a moment."""

import jax

QUICK_TO_COMPILE = {
    "xla_backend_optimization_level": 0,
    "xla_llvm_disable_expensive_passes": True,
}


def quickly(function):
    return jax.jit(function, compiler_options=QUICK_TO_COMPILE)
