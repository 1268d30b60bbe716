"""A uniform replay buffer."""

import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from pgjax.core.keys import Key
from pgjax.core.spec import Spec
from pgjax.core.transition import Transition


def _columns(spec: Spec) -> dict[str, tuple[tuple[int, ...], type]]:
    obs, action = spec.observation, spec.action
    return {
        "obs": (obs.shape, obs.dtype),
        "next_obs": (obs.shape, obs.dtype),
        "action": (action.shape, action.dtype),
        "reward": ((), np.float32),
        "terminated": ((), bool),
        "truncated": ((), bool),
    }


class Replay(struct.PyTreeNode):
    """The latest transitions, one a row of a single array: one write to add, one read to sample."""

    spec: Spec = struct.field(pytree_node=False)
    rows: jax.Array
    position: jax.Array
    size: jax.Array

    @classmethod
    def empty(cls, spec: Spec, capacity: int) -> Self:
        width = sum(math.prod(shape) for shape, _ in _columns(spec).values())
        return cls(spec, jnp.zeros((capacity, width), np.float32), jnp.int32(0), jnp.int32(0))

    def add(self, batch: Transition) -> Self:
        """Store `batch [B]` over the oldest rows."""
        capacity, count = len(self.rows), len(batch.reward)
        parts = [getattr(batch, name).reshape(count, -1) for name in _columns(self.spec)]
        new_rows = jnp.concatenate(parts, 1, dtype=np.float32)[-capacity:]
        places = (self.position + jnp.arange(len(new_rows), dtype=np.int32)) % capacity
        return self.replace(
            rows=self.rows.at[places].set(new_rows, unique_indices=True, mode="promise_in_bounds"),
            position=(self.position + len(new_rows)) % capacity,
            size=jnp.minimum(self.size + len(new_rows), capacity),
        )

    def sample(self, key: Key, count: int) -> Transition:
        """Draw `count` stored transitions, with replacement."""
        places = jax.random.randint(key, (count,), 0, self.size)
        rows = self.rows.at[places].get(mode="promise_in_bounds")
        fields, start = {}, 0
        for name, (shape, dtype) in _columns(self.spec).items():
            end = start + math.prod(shape)
            fields[name] = rows[:, start:end].reshape(count, *shape).astype(dtype)
            start = end
        return Transition(**fields)
