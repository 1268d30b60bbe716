"""Loop conditions that stay the same for every run under `vmap`."""

from typing import Any

import jax


@jax.custom_batching.custom_vmap
def in_any_run(condition: jax.Array) -> jax.Array:
    """The scalar `condition` or, under `vmap`, whether it holds for any member of the batch.

    A loop whose condition differs by run copies its whole state on every pass. Use this where
    extra passes change nothing, or where all runs stop together.
    """
    return condition


@in_any_run.def_vmap
def _batched(size: int, batched: Any, condition: jax.Array) -> tuple[jax.Array, bool]:
    return in_any_run(condition.any(0)), False
