"""Stacked observations in a replay buffer, with each frame stored once."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from pgjax.core import tails
from pgjax.core.spaces import Box
from pgjax.experience.packing import Column

# Each episode's first frame takes a place too. This is room for one in every twenty steps.
_SPARE = 0.05


class Frames(tails.Ring):
    """A ring of frames. A stack of `depth` frames is stored as their places.

    Frames are shared only where they are equal, so a stack always reads back as it was given.
    """

    ring_fields = "ring", "head"

    column: Column = struct.field(pytree_node=False)
    ring: tails.Table
    """`[places, width]`."""
    head: jax.Array
    """The next place to write."""
    latest: jax.Array
    """`[envs, depth]`, each environment's last `next_obs`."""

    @classmethod
    def empty(cls, space: Box, capacity: int, num_envs: int) -> Self:
        """Room for the frames of `capacity` steps."""
        *shape, depth = space.shape
        column = Column.of(Box(tuple(shape), binary=space.binary, dtype=space.dtype))
        places = int(capacity * (1 + _SPARE)) + 2 * depth * num_envs * (depth + 3)
        ring = jnp.zeros((places, column.width), (np.float32, np.uint32)[column.array])
        return cls(column, ring, jnp.int32(0), jnp.zeros((num_envs, depth), np.int32))

    @property
    def most_written(self) -> int:
        """The frames that one `add` can write."""
        return 2 * self.latest.size

    def add(
        self, obs: jax.Array, next_obs: jax.Array, valid: jax.Array
    ) -> tuple[Self, jax.Array, jax.Array]:
        """Store one step `[envs, ..., depth]`, and give the places of its two stacks."""
        (envs, depth), size = self.latest.shape, len(self.ring)
        both = jnp.concatenate([jnp.moveaxis(x, -1, 1) for x in (obs, next_obs)], 1)
        frames = self.column.pack(both.reshape(-1, *both.shape[2:])).reshape(envs, 2 * depth, -1)
        first, second = frames[:, :depth], frames[:, depth:]

        is_recent = (self._age(self.latest) <= depth * self.most_written).all(-1)
        goes_on = (is_recent & (tails.read(self.ring, self.latest) == first).all((1, 2)))[:, None]
        is_shifted = (first[:, 1:] == second[:, :-1]).all((1, 2))[:, None]
        always = jnp.ones((envs, 1), bool)
        # An episode usually starts with one frame repeated.
        differs = jnp.hstack([always, (first[:, 1:] != first[:, :-1]).any(-1)])
        is_new = jnp.hstack([differs & ~goes_on, *[~is_shifted] * (depth - 1), always])
        is_new &= valid[:, None]

        counted = jnp.cumsum(is_new.ravel(), dtype=np.int32)
        places = ((self.head + counted - 1) % size).reshape(is_new.shape)
        before = jnp.where(goes_on, self.latest, places[:, :depth])
        after = jnp.where(
            is_shifted, jnp.hstack([before[:, 1:], places[:, -1:]]), places[:, depth:]
        )
        # Without the barrier XLA may read the ring again after the write, and so copy it.
        places, before, after = jax.lax.optimization_barrier(
            (jnp.where(is_new, places, size), before, after)
        )
        ring = tails.written(self.ring, places, frames, mode="drop")
        latest = jnp.where(valid[:, None], after, self.latest)
        later = self.replace(ring=ring, head=(self.head + counted[-1]) % size, latest=latest)
        return later, before, after

    def is_lost(self, newest: jax.Array) -> jax.Array:
        """Whether frames of the step whose `next_obs` ends at this place may be overwritten."""
        reach = (self.latest.shape[1] + 1) * self.most_written
        return self._age(newest) > len(self.ring) - reach

    def stacks(self, places: jax.Array) -> jax.Array:
        """`[..., depth] -> [..., *frame, depth]`."""
        frames = self.column.unpack(tails.read(self.ring, places))
        return jnp.moveaxis(frames, places.ndim - 1, -1)

    def _age(self, places: jax.Array) -> jax.Array:
        return (self.head - 1 - places) % len(self.ring) + 1
