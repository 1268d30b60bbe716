"""Running statistics for observation and reward normalisation."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct

_EPSILON = 1e-8
_CLIP = 10.0


def standardize(x: jax.Array) -> jax.Array:
    """Shift and scale to mean 0 and variance 1. One item, or equal items, give zeros."""
    centred = x - x.mean()
    return centred * jax.lax.rsqrt((centred**2).mean() + _EPSILON)


class Moments(struct.PyTreeNode):
    """The mean and variance of everything seen so far; 0 and 1 before the first item."""

    count: jax.Array
    mean: jax.Array
    variance: jax.Array

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> Self:
        zeros = jnp.zeros(shape, jnp.float32)
        return cls(jnp.zeros((), jnp.float32), zeros, zeros + 1)

    def update(self, items: jax.Array, valid: jax.Array | None = None) -> Self:
        """Merge in `items [..., *shape]` where `valid [...]` is true (Chan et al. 1979)."""
        items = items.reshape(-1, *self.mean.shape)
        mask = None if valid is None else valid.reshape(-1, *[1] * self.mean.ndim)
        added = len(items) if mask is None else mask.sum(dtype=jnp.float32)
        share = added / (self.count + added)
        shift = items.mean(0, where=mask) - self.mean
        variance = (1 - share) * (self.variance + share * shift**2)
        variance += share * items.var(0, where=mask)
        return type(self)(self.count + added, self.mean + share * shift, variance)

    def normalize(self, x: jax.Array) -> jax.Array:
        """(x − mean) / std, clipped to ±10."""
        return jnp.clip((x - self.mean) * jax.lax.rsqrt(self.variance + _EPSILON), -_CLIP, _CLIP)


class RewardScale(struct.PyTreeNode):
    """Divides rewards by the spread of their running discounted sum (Engstrom et al. 2020)."""

    moments: Moments
    sums: jax.Array

    @classmethod
    def empty(cls, num_envs: int) -> Self:
        return cls(Moments.empty(()), jnp.zeros(num_envs, jnp.float32))

    def update(
        self, reward: jax.Array, done: jax.Array, gamma: Any, valid: jax.Array | None = None
    ) -> Self:
        """Take in `reward [T, N]`. A batch of another width starts its sums from zero."""

        def forward(sums: jax.Array, now: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, Any]:
            sums = gamma * sums + now[0]
            return jnp.where(now[1], 0.0, sums), sums

        continues = reward.shape[1:] == self.sums.shape
        start = self.sums if continues else jnp.zeros_like(reward[0])
        last, sums = jax.lax.scan(forward, start, (reward, done))
        return type(self)(self.moments.update(sums, valid), last if continues else self.sums)

    def normalize(self, reward: jax.Array) -> jax.Array:
        """reward / std, clipped to ±10. Rewards are not shifted, as that changes the task."""
        return self.moments.replace(mean=0.0).normalize(reward)
