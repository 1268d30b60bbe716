"""Pytrees of arrays, and what is done to all of their rows at once."""

from typing import Any

import jax
import jax.numpy as jnp

type Tree = Any
"""A pytree of arrays whose structure only its owner knows."""
type Obs = Tree
"""One observation or a batch: an array, or a dict of them for a `Dict` space."""
type Params = Tree
"""Weights, or their gradient."""
type Scalar = float | jax.Array
"""A number, which may be traced."""


def flattened[T](tree: T) -> T:
    """Merge the axes `[time, envs]` of every array into one."""
    return jax.tree.map(lambda x: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]), tree)


def leading(flags: jax.Array, like: jax.Array) -> jax.Array:
    """`flags`, which has the leading axes of `like`, ready to broadcast against it."""
    return jnp.expand_dims(flags, range(flags.ndim, like.ndim))


def where_rows[T](keep: jax.Array, tree: T) -> T:
    """Each array of `tree` with zeros where `keep`, which has its leading axes, is false."""
    return jax.tree.map(lambda x: jnp.where(leading(keep, x), x, jnp.zeros_like(x)), tree)


def select[T](condition: jax.Array, chosen: T, otherwise: T) -> T:
    """`chosen` if the scalar condition holds, and `otherwise` if not."""
    return jax.tree.map(lambda x, y: jnp.where(condition, x, y), chosen, otherwise)


def equal_rows(one: Tree, other: Tree, axes: int) -> jax.Array:
    """Where two pytrees agree in every element, for each place on their first `axes` axes."""
    same = jax.tree.map(lambda x, y: (x == y).all(tuple(range(axes, x.ndim))), one, other)
    return jax.tree.reduce(jnp.logical_and, same)
