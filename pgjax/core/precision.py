"""Products in full float32, where an accelerator would round their inputs to ten bits."""

import functools
from collections.abc import Callable

import jax


def in_full_precision[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """For solvers and curvature, which magnify rounding. A CPU's products are full already."""

    @functools.wraps(function)
    def precise(*args: P.args, **named: P.kwargs) -> T:
        if jax.default_backend() == "cpu":
            return function(*args, **named)
        with jax.default_matmul_precision("highest"):
            return function(*args, **named)

    return precise
