"""Reading and writing one row of a table inside a loop, at a cost that ignores the table's size.

Indices are scalars that are not negative, one for each leading axis.
"""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from pgjax._cpu.kernels import on_cpu
from pgjax.core.trees import equal_rows as equal_rows
from pgjax.core.trees import where_rows as where_rows

Index = jax.Array | int


def row(table: jax.Array, *index: Index) -> jax.Array:
    """`table[index]`."""
    rest = table.shape[len(index) :]
    sizes = (1,) * len(index) + rest
    block = jax.lax.dynamic_slice(table, _corner(table, index), sizes, allow_negative_indices=False)
    return block.reshape(rest)


def snapshot(table: jax.Array, *index: Index) -> jax.Array:
    """`table[index]`, for a table that is about to be written.

    XLA moves a plain read to wherever it is used, and if that is after the write it copies the
    whole table first. It leaves a sum where it is, so the row is passed through one.
    """
    values = row(table, *index)
    if not on_cpu():
        return values
    keep = (index[0] & 1) == jnp.arange(2)
    return jnp.where(keep, values[..., None], 0).sum(-1, dtype=values.dtype)


def with_row(table: jax.Array, index: Index | tuple[Index, ...], values: ArrayLike) -> jax.Array:
    """`table.at[index].set(values)`, where `index` is one index or a tuple of them."""
    index = index if isinstance(index, tuple) else (index,)
    block = jnp.asarray(values, table.dtype).reshape((1,) * len(index) + table.shape[len(index) :])
    corner = _corner(table, index)
    return jax.lax.dynamic_update_slice(table, block, corner, allow_negative_indices=False)


def _corner(table: jax.Array, index: tuple[Index, ...]) -> list[jax.Array]:
    return [jnp.asarray(i, jnp.int32) for i in (*index, *[0] * (table.ndim - len(index)))]
