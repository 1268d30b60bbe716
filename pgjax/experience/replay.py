"""A uniform replay buffer."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from pgjax.core.keys import Key
from pgjax.core.spec import Box, Spec
from pgjax.core.transition import Transition, flattened

_BITS = np.arange(32, dtype=np.uint32)

Rewards = Callable[[Transition], jax.Array]
"""Gives steps `[B]` their present rewards, where those that were stored have gone stale."""


class _Column(NamedTuple):
    """One field's place in a row: a 32-bit word for each element or, if binary, a bit."""

    shape: tuple[int, ...]
    dtype: Any
    binary: bool = False

    @property
    def words(self) -> int:
        size = math.prod(self.shape)
        return -(-size // len(_BITS)) if self.binary else size

    def pack(self, values: Any) -> jax.Array:
        """`[B, *shape] -> [B, words]`."""
        flat = jnp.asarray(values, self.dtype).reshape(len(values), -1)
        if self.binary:
            bits = jnp.pad(flat != 0, ((0, 0), (0, -flat.shape[1] % len(_BITS))))
            return (bits.reshape(len(flat), self.words, -1).astype(np.uint32) << _BITS).sum(-1)
        return flat.astype(np.uint32) if self.dtype is bool else flat.view(np.uint32)

    def unpack(self, words: jax.Array) -> jax.Array:
        """`[B, words] -> [B, *shape]`."""
        if self.binary:
            bits = (words[..., None] >> _BITS & 1).reshape(len(words), -1)
            flat = bits[:, : math.prod(self.shape)].astype(self.dtype)
        else:
            flat = words != 0 if self.dtype is bool else words.view(self.dtype)
        return flat.reshape(len(words), *self.shape)


def _columns(spec: Spec) -> dict[str, _Column]:
    seen, action = spec.observation, spec.action
    obs = _Column(seen.shape, seen.dtype, isinstance(seen, Box) and seen.binary)
    return {
        "obs": obs,
        "next_obs": obs,
        "action": _Column(action.shape, action.dtype),
        "reward": _Column((), np.float32),
        "terminated": _Column((), bool),
        "truncated": _Column((), bool),
    }


class Replay(struct.PyTreeNode):
    """The latest transitions, one a row of a single array: one write to add, one read to sample."""

    spec: Spec = struct.field(pytree_node=False)
    rows: jax.Array
    position: jax.Array
    size: jax.Array

    @classmethod
    def empty(cls, spec: Spec, capacity: int) -> Self:
        width = sum(column.words for column in _columns(spec).values())
        return cls(spec, jnp.zeros((capacity, width), np.uint32), jnp.int32(0), jnp.int32(0))

    def add(self, batch: Transition) -> Self:
        """Store the valid steps of `batch [B]` over the oldest rows."""
        capacity = len(self.rows)
        parts = [column.pack(getattr(batch, name)) for name, column in _columns(self.spec).items()]
        new_rows = jnp.concatenate(parts, 1, dtype=np.uint32)
        if batch.valid is None:
            new_rows = new_rows[-capacity:]
            added: Any = len(new_rows)
            places = (self.position + jnp.arange(added, dtype=np.int32)) % capacity
            rows = self.rows.at[places].set(new_rows, unique_indices=True, mode="promise_in_bounds")
        else:
            added = jnp.minimum(batch.count, capacity)
            offsets = jnp.cumsum(batch.valid, dtype=np.int32) - 1 - (batch.count - added)
            kept = batch.valid & (offsets >= 0)
            places = jnp.where(kept, (self.position + offsets) % capacity, capacity)
            rows = self.rows.at[places].set(new_rows, mode="drop")
        return self.replace(
            rows=rows,
            position=(self.position + added) % capacity,
            size=jnp.minimum(self.size + added, capacity),
        )

    def sample(self, key: Key, count: int, rewards: Rewards | None = None) -> Transition:
        """Draw `count` stored transitions, with replacement."""
        places = jax.random.randint(key, (count,), 0, self.size, np.int32)
        batch = self._unpacked(self._words(places))
        return batch if rewards is None else batch.replace(reward=rewards(batch))

    def sample_ahead(
        self, key: Key, count: int, length: int, stride: int, rewards: Rewards | None = None
    ) -> tuple[Transition, jax.Array]:
        """Draw `count` stretches of up to `length` steps, whose rows lie `stride` apart.

        Returns each as one transition from its first observation to its last, with `reward`
        `[length, count]` padded by zeros, and the number of steps `[count]`. A stretch stops at
        an episode's end, at the newest row, and where the next row starts from somewhere else.
        """
        capacity, offsets = len(self.rows), stride * np.arange(length, dtype=np.int32)[:, None]
        places = jax.random.randint(key, (count,), 0, self.size, np.int32)
        words = self._words((places + offsets) % capacity)
        going = (words["terminated"] | words["truncated"])[:-1, :, 0] == 0
        going &= (words["next_obs"][:-1] == words["obs"][1:]).all(-1)
        going &= offsets[1:] <= (self.position - 1 - places) % capacity
        steps = 1 + jnp.cumprod(going, 0, dtype=np.int32).sum(0, dtype=np.int32)

        ends = {name: part[steps - 1, jnp.arange(count)] for name, part in words.items()}
        batch = self._unpacked(ends | {"obs": words["obs"][0], "action": words["action"][0]})
        paid = words["reward"][..., 0].view(np.float32)
        if rewards is not None:
            paid = rewards(self._unpacked(flattened(words))).reshape(paid.shape)
        return batch.replace(reward=jnp.where(np.arange(length)[:, None] < steps, paid, 0)), steps

    def _words(self, places: jax.Array) -> dict[str, jax.Array]:
        rows = self.rows.at[places].get(mode="promise_in_bounds")
        words, start = {}, 0
        for name, column in _columns(self.spec).items():
            words[name] = rows[..., start : start + column.words]
            start += column.words
        return words

    def _unpacked(self, words: dict[str, jax.Array]) -> Transition:
        columns = _columns(self.spec)
        return Transition(**{name: columns[name].unpack(part) for name, part in words.items()})
