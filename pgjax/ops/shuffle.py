"""Shuffling, ranking and drawing without a sort, which would keep a program from being fused."""

import jax
import jax.numpy as jnp

from pgjax._cpu.kernels import on_cpu
from pgjax.core.keys import Key, mix


def permutations(key: Key, count: int, size: int) -> jax.Array:
    """`count` independent permutations of `range(size)`, as `[count, size]`.

    The swap-or-not shuffle (Hoang, Morris and Rogaway 2012): each round pairs x with
    (pivot − x) mod size, and a coin for each pair decides whether the two change places.
    """

    def swap_or_not(x: jax.Array, words: jax.Array) -> tuple[jax.Array, None]:
        pivot, salt = words
        partner = jnp.where(pivot >= x, pivot - x, pivot + jnp.uint32(size) - x)
        coin = mix(jnp.maximum(x, partner), salt)[1] >> 31
        return jnp.where(coin == 1, partner, x), None

    # An item stays in place through every round with probability under 1 / (256 size).
    words = jax.random.bits(key, (size.bit_length() + 8, 2, count, 1), jnp.uint32)
    words = jnp.stack([words[:, 0] % jnp.uint32(size), words[:, 1]], 1)
    ordered = jnp.broadcast_to(jnp.arange(size, dtype=jnp.uint32), (count, size))
    # An accelerator would launch a kernel for each round of a loop.
    return jax.lax.scan(swap_or_not, ordered, words, unroll=not on_cpu())[0].astype(jnp.int32)


def best_first(scores: jax.Array) -> jax.Array:
    """The indices of `scores [P]` from the highest down, with ties in their order.

    >>> pg.ops.best_first(jnp.array([1.0, 3.0, 1.0])).tolist()
    [1, 0, 2]
    """
    index = jnp.arange(len(scores))
    mine = scores[:, None]
    ranks = ((scores > mine) | ((scores == mine) & (index < index[:, None]))).sum(1)
    return jnp.argmax(ranks == index[:, None], 1)


def pick(weights: jax.Array, draw: jax.Array) -> jax.Array:
    """An index with chance ∝ `weights`, from a uniform `draw`; 0 if they are all zero."""
    totals = weights.cumsum()
    return jnp.argmax((totals >= draw * totals[-1]) & (weights > 0)).astype(jnp.int32)
