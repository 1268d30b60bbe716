"""Drawing rows in proportion to their priority (Schaul et al. 2016)."""

from typing import Annotated, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from pgjax.core import checks
from pgjax.core.checks import Fraction
from pgjax.core.config import Config
from pgjax.core.keys import Key
from pgjax.core.schedules import Probability
from pgjax.core.trees import Scalar
from pgjax.ops.shuffle import pick

_BRANCHES = 16
# Keeps a row whose error was zero from never being drawn again.
_FLOOR = 1e-6


class Prioritized(Config):
    """Replay draws a step with P ∝ |δ|^α, and weighs its loss by P^−β."""

    alpha: Fraction = 0.6
    """α; 0 is uniform."""
    beta: Probability = 0.4
    """β, a number or a schedule; 1 undoes the bias."""


OptionalPriorities = Annotated[
    Prioritized | None, checks.optional(checks.instance(Prioritized, {"prioritized": Prioritized}))
]
"""`Prioritized(...)`, or None for uniform draws."""


class Priorities(struct.PyTreeNode):
    """P(i) ∝ (|δ_i| + 10⁻⁶)^α, in a tree of sums. A new row gets the largest priority so far."""

    levels: tuple[jax.Array, ...]
    """Each `[nodes, 16]`, from the root down. The last holds the rows' own priorities."""
    largest: jax.Array
    alpha: jax.Array
    beta: jax.Array

    @classmethod
    def empty(cls, capacity: int, alpha: Scalar, beta: Scalar) -> Self:
        """The priorities of a buffer without rows."""
        counts = [-(-capacity // _BRANCHES)]
        while counts[0] > 1:
            counts.insert(0, -(-counts[0] // _BRANCHES))
        levels = tuple(jnp.zeros((count, _BRANCHES), np.float32) for count in counts)
        return cls(levels, jnp.float32(1), jnp.float32(alpha), jnp.float32(beta))

    def with_new_rows(self, index: jax.Array) -> Self:
        """The priorities after these rows have been written. An index past the end is dropped."""
        return self._set(index, jnp.broadcast_to(self.largest, index.shape))

    def without(self, index: jax.Array) -> Self:
        """The priorities with these rows never to be drawn."""
        return self._set(index, jnp.zeros(index.shape, np.float32))

    def with_errors(self, index: jax.Array, errors: jax.Array) -> Self:
        """The priorities after these rows have shown these errors."""
        values = ((jnp.abs(errors) + _FLOOR) ** self.alpha).astype(np.float32)
        return self._set(index, values).replace(largest=jnp.maximum(self.largest, values.max()))

    def _set(self, index: jax.Array, values: jax.Array) -> Self:
        levels, is_kept = list(self.levels), index < self.levels[-1].size
        for depth in reversed(range(len(levels))):
            index, branch = jnp.divmod(index, _BRANCHES)
            node = jnp.where(is_kept, index, len(levels[depth]))
            levels[depth] = levels[depth].at[node, branch].set(values, mode="drop")
            values = levels[depth][index].sum(-1)  # summed afresh, so rounding never builds up
        return self.replace(levels=tuple(levels))

    def draw(self, key: Key, count: int) -> tuple[jax.Array, jax.Array]:
        """`count` rows, and their importance weights P(i)^−β over the largest among them."""
        index = jnp.zeros(count, np.int32)
        draws = jax.random.uniform(key, (len(self.levels), count), np.float32)
        for level, draw in zip(self.levels, draws, strict=True):
            index = index * _BRANCHES + jax.vmap(pick)(level[index], draw)
        found = self.levels[-1][jnp.divmod(index, _BRANCHES)]
        return index, (found.min() / found) ** self.beta
