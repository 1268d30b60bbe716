"""Any pytree as a row of two arrays, so that a buffer takes one write to add and one read to draw.

Floats, flags and small indices lie in the array of float32 `numbers`, where gradients can reach
them. Images, masks and other whole numbers are packed into uint32 `words`.
"""

import math
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.core.errors import InputError
from pgjax.core.spaces import Box, Discrete, MultiDiscrete
from pgjax.core.trees import Tree

_BITS = np.arange(32, dtype=np.uint32)
_EXACT_IN_FLOAT = 2**24


class Column(NamedTuple):
    """One array's place in a row."""

    shape: tuple[int, ...]
    dtype: np.dtype
    form: Literal["numbers", "bits", "bytes"]

    @classmethod
    def of(cls, example: Any) -> "Column":
        """The column for a space, or for arrays like `example`."""
        if isinstance(example, Discrete | MultiDiscrete):
            return cls(
                example.shape, example.dtype, "numbers" if example.n <= _EXACT_IN_FLOAT else "bytes"
            )
        is_space = isinstance(example, Box)
        dtype = example.dtype if is_space else jnp.result_type(example)
        shape = example.shape if is_space else jnp.shape(example)
        if math.prod(shape) > 1 and (dtype == np.bool_ or (is_space and example.binary)):
            return cls(shape, dtype, "bits")
        return cls(shape, dtype, "numbers" if dtype in (np.float32, np.bool_) else "bytes")

    @property
    def array(self) -> int:
        """0 if it lies in `numbers`, and 1 if in `words`."""
        return int(self.form != "numbers")

    @property
    def width(self) -> int:
        """The 32-bit places that it takes."""
        bits = {"numbers": 32, "bits": 1, "bytes": 8 * self.dtype.itemsize}[self.form]
        return -(-math.prod(self.shape) * bits // 32)

    def pack(self, values: jax.Array) -> jax.Array:
        """`[B, *shape] -> [B, width]`."""
        flat = jnp.asarray(values, self.dtype).reshape(len(values), math.prod(self.shape))
        if self.form == "numbers":
            return flat.astype(np.float32)
        count = 32 if self.form == "bits" else max(1, 4 // self.dtype.itemsize)
        padded = jnp.pad(flat, ((0, 0), (0, -flat.shape[1] % count)))
        if self.form == "bytes":
            return padded.view(np.uint32)
        bits = (padded != 0).reshape(len(flat), self.width, 32).astype(np.uint32)
        return (bits << _BITS).sum(-1, dtype=np.uint32)

    def unpack(self, packed: jax.Array) -> jax.Array:
        """`[..., width] -> [..., *shape]`."""
        if self.form == "bits":
            packed = (packed[..., None] >> _BITS & 1).reshape(*packed.shape[:-1], -1)
        flat = packed.view(self.dtype) if self.form == "bytes" else packed.astype(self.dtype)
        return flat[..., : math.prod(self.shape)].reshape(*packed.shape[:-1], *self.shape)


class Layout(NamedTuple):
    """The structure of a row, and each of its arrays' columns."""

    structure: Any
    columns: tuple[Column, ...]

    @classmethod
    def of(cls, example: Tree) -> "Layout":
        """The layout of rows like `example`, whose leaves are arrays or spaces."""
        leaves, structure = jax.tree.flatten(example)
        return cls(structure, tuple(map(Column.of, leaves)))

    def empty(self, capacity: int) -> tuple[jax.Array, jax.Array]:
        """The two arrays, full of zeros."""
        widths = [sum(x.width for x in self.columns if x.array == array) for array in (0, 1)]
        return jnp.zeros((capacity, widths[0]), np.float32), jnp.zeros(
            (capacity, widths[1]), np.uint32
        )

    def pack(self, rows: Tree) -> tuple[jax.Array, ...]:
        """`rows [B, ...]` as `B` rows of the two arrays."""
        leaves, structure = jax.tree.flatten(rows)
        shapes = [jnp.shape(leaf)[1:] for leaf in leaves]
        if structure != self.structure or shapes != [column.shape for column in self.columns]:
            raise InputError(
                f"the buffer holds {self.structure} of shapes {[x.shape for x in self.columns]}, "
                f"not {structure} of shapes {shapes}"
            )
        parts = [[blank[:, :0]] for blank in self.empty(len(leaves[0]))]
        for column, leaf in zip(self.columns, leaves, strict=True):
            parts[column.array].append(column.pack(leaf))
        return tuple(jnp.concatenate(own[1:] or own, 1) for own in parts)

    def split(self, arrays: tuple[jax.Array, ...]) -> Tree:
        """Rows `[..., width]` of the two arrays as a row's pytree, with each leaf still packed."""
        starts, leaves = [0, 0], []
        for column in self.columns:
            start = starts[column.array]
            leaves.append(arrays[column.array][..., start : start + column.width])
            starts[column.array] += column.width
        return self.structure.unflatten(leaves)

    def unpack(self, packed: Tree) -> Tree:
        """What `split` gave, with each leaf in its own shape and dtype."""
        pairs = zip(self.columns, jax.tree.leaves(packed), strict=True)
        return self.structure.unflatten([column.unpack(leaf) for column, leaf in pairs])
