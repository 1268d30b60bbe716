"""Values that are linear in their weights, each read and changed at the cost of its active part.

Every method takes one observation. `outputs` is `()` for a state's value and `(A,)` for Q(s, ·).
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from pgjax.networks.features import TileCoding
from pgjax.ops.rows import row, snapshot, with_row


class Basis(Protocol):
    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the weights."""

    def read(self, weights: jax.Array, obs: Any) -> jax.Array:
        """The outputs at `obs`."""

    def add(self, weights: jax.Array, obs: Any, amounts: Any) -> jax.Array:
        """weights + Σ_i amounts_i ∇ output_i."""


class Table(NamedTuple):
    """A row for each state."""

    shape: tuple[int, ...]

    def read(self, weights: jax.Array, obs: Any) -> jax.Array:
        # A row of several values is summed or compared at once, which holds its read in place.
        return (row if weights.ndim > 1 else snapshot)(weights, obs)

    def add(self, weights: jax.Array, obs: Any, amounts: Any) -> jax.Array:
        return with_row(weights, obs, row(weights, obs) + amounts)


class Tiles(NamedTuple):
    """The sum of the active tiles' rows."""

    shape: tuple[int, ...]
    coding: TileCoding

    def read(self, weights: jax.Array, obs: Any) -> jax.Array:
        return weights[self.coding.active(obs)].sum(0)

    def add(self, weights: jax.Array, obs: Any, amounts: Any) -> jax.Array:
        def add_row(weights: jax.Array, index: jax.Array) -> tuple[jax.Array, None]:
            return Table(self.shape).add(weights, index, amounts), None

        # Row by row, because a scatter to many places would not fit in one CPU kernel.
        return jax.lax.scan(add_row, weights, self.coding.active(obs))[0]


class Dense(NamedTuple):
    """φ(s)ᵀW, with `features` giving φ `[D]` and weights `[D, *outputs]`."""

    shape: tuple[int, ...]
    features: Callable[[Any], jax.Array]

    def read(self, weights: jax.Array, obs: Any) -> jax.Array:
        return (weights.T * self.features(obs)).sum(-1)

    def add(self, weights: jax.Array, obs: Any, amounts: Any) -> jax.Array:
        return weights + (jnp.asarray(amounts)[..., None] * self.features(obs)).T


class Joint(NamedTuple):
    """θᵀφ(s, a), with `features` giving φ(s, ·) `[A, D]` and weights `[D]`."""

    shape: tuple[int, ...]
    features: Callable[[Any], jax.Array]

    def read(self, weights: jax.Array, obs: Any) -> jax.Array:
        return (self.features(obs) * weights).sum(-1)

    def add(self, weights: jax.Array, obs: Any, amounts: Any) -> jax.Array:
        return weights + (amounts[:, None] * self.features(obs)).sum(0)
