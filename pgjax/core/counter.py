"""A step counter that stays exact past 2³¹ without JAX's 64-bit mode."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import ArrayLike


class Counter(struct.PyTreeNode):
    """An unsigned 64-bit count in two words. `int(counter)` and `np.asarray(counter)` read it."""

    high: Any
    low: Any

    @classmethod
    def of(cls, count: ArrayLike) -> Self:
        """The counter for a Python integer or a NumPy array of integers."""
        high, low = np.divmod(np.asarray(count, np.int64), 2**32)
        return cls(high.astype(np.uint32), low.astype(np.uint32))

    def __add__(self, other: "Counter | ArrayLike") -> Self:
        """Add another counter, or a non-negative 32-bit integer."""
        if not isinstance(other, Counter):
            other = Counter(np.uint32(0), jnp.asarray(other, np.uint32))
        low = jnp.add(self.low, other.low)
        return type(self)(self.high + other.high + (low < self.low).astype(np.uint32), low)

    def __sub__(self, amount: ArrayLike) -> Self:
        """Subtract a non-negative 32-bit integer."""
        low = jnp.subtract(self.low, jnp.asarray(amount, np.uint32))
        return type(self)(self.high - (low > self.low).astype(np.uint32), low)

    def below(self, other: "Counter") -> jax.Array:
        """Whether this count is the smaller."""
        return (self.high < other.high) | ((self.high == other.high) & (self.low < other.low))

    def to_float(self) -> jax.Array:
        """The count in float32, for schedules."""
        return jnp.asarray(self.high, np.float32) * 2.0**32 + jnp.asarray(self.low, np.float32)

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        high, low = (np.asarray(word).astype(np.int64) for word in (self.high, self.low))
        return np.asarray(high * 2**32 + low, dtype)

    def __int__(self) -> int:
        return int(np.asarray(self))
