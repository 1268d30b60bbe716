"""Loops whose length depends on the data, and that `vmap` and `jax.grad` can go through."""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from pgjax._cpu.jaxprs import without_closure
from pgjax.core.env import strong
from pgjax.core.state import Metrics
from pgjax.core.trees import Tree

# A differentiated loop that may be longer keeps only √n of its states, and recomputes the rest.
_KEPT_PASSES = 64


@jax.custom_batching.custom_vmap
def in_any_run(condition: jax.Array) -> jax.Array:
    """The scalar `condition` or, under `vmap`, whether it holds for any member of the batch.

    A loop whose condition differs by run copies its whole state on every pass. Use this where
    extra passes change nothing, or where all runs stop together.
    """
    return condition


@in_any_run.def_vmap
def _batched(size: int, batched: Sequence[bool], condition: jax.Array) -> tuple[jax.Array, bool]:
    return in_any_run(condition.any(0)), False


def while_loop[Carry](
    condition: Callable[[Carry], jax.Array],
    body: Callable[[Carry], Carry],
    carry: Carry,
    limit: int,
) -> Carry:
    """`jax.lax.while_loop` for a loop of at most `limit` passes, which makes it differentiable.

    >>> def doubled(x):
    ...     return pg.ops.while_loop(lambda y: y < 5, lambda y: 2 * y, x, limit=10)
    >>> float(doubled(1.0)), float(jax.grad(doubled)(1.0))
    (8.0, 8.0)
    """
    carry = strong(carry)
    goes_on, tested = without_closure(condition, carry)
    advance, read = without_closure(lambda carry: strong(body(carry)), carry)

    @jax.custom_jvp
    def loop(tested: Tree, read: Tree, carry: Carry) -> Carry:
        return jax.lax.while_loop(lambda x: goes_on(tested, x), lambda x: advance(read, x), carry)

    def bounded(tested: Tree, read: Tree, carry: Carry) -> Carry:
        def repeated(step: Callable[[Carry], Carry], count: int) -> Callable[[Carry], Carry]:
            def one_pass(carry: Carry, _: None) -> tuple[Carry, None]:
                return jax.lax.cond(goes_on(tested, carry), step, lambda same: same, carry), None

            return lambda carry: jax.lax.scan(one_pass, carry, length=count)[0]

        def step(carry: Carry) -> Carry:
            return advance(read, carry)

        if limit <= _KEPT_PASSES:
            return repeated(step, limit)(carry)
        side = math.isqrt(limit - 1) + 1
        return repeated(jax.checkpoint(repeated(step, side)), side)(carry)

    def loop_jvp(primals: Tree, tangents: Tree) -> tuple[Carry, Carry]:
        # Only what is perturbed is differentiated, so a simulator behind a callback is spared.
        (leaves, structure), slopes = jax.tree.flatten(primals), jax.tree.leaves(tangents)
        moving = {i: x for i, x in enumerate(slopes) if not isinstance(x, SymbolicZero)}

        def of_moving(values: dict[int, jax.Array]) -> Carry:
            return bounded(
                *jax.tree.unflatten(structure, [values.get(i, x) for i, x in enumerate(leaves)])
            )

        return jax.jvp(of_moving, ({i: leaves[i] for i in moving},), (moving,))

    loop.defjvp(loop_jvp, symbolic_zeros=True)
    return loop(tested, read, carry)


def repeat[Carry](
    count: jax.Array, body: Callable[[jax.Array, Carry], Carry], carry: Carry, limit: int
) -> Carry:
    """`jax.lax.fori_loop(0, count, body, carry)`, differentiable for any `count` up to `limit`."""

    def advance(loop: tuple[jax.Array, Carry]) -> tuple[jax.Array, Carry]:
        return loop[0] + 1, body(*loop)

    return while_loop(lambda loop: loop[0] < count, advance, (jnp.zeros_like(count), carry), limit)[
        1
    ]


def step_if[Carry](
    condition: jax.Array, step: Callable[[Carry], tuple[Carry, Metrics]], carry: Carry
) -> tuple[Carry, Metrics]:
    """`step(carry)` if the condition holds, and otherwise `carry` with NaN for every metric.

    What `step` leaves alone, such as a replay buffer, is not copied.
    """
    # Traced once, and inlined: `cond` cannot see that a `jit` hands an array back unchanged.
    traced, read = without_closure(step, carry)
    metrics = jax.eval_shape(traced, read, carry)[1]
    blank = jax.tree.map(lambda x: jnp.full(x.shape, jnp.nan, x.dtype), metrics)
    return jax.lax.cond(condition, lambda x: traced(read, x), lambda same: (same, blank), carry)


def scan_steps[Carry](
    step: Callable[[Carry, Tree], tuple[Carry, Metrics]], carry: Carry, inputs: Tree
) -> tuple[Carry, Metrics]:
    """Fold `step(carry, row)` over the rows of `inputs`, and average its metrics."""
    carry, metrics = jax.lax.scan(step, carry, inputs)
    return carry, jax.tree.map(jnp.nanmean, metrics)
