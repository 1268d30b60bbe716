"""Running statistics for observation and reward normalisation."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct

_EPSILON = 1e-8
_CLIP = 10.0


def mean_weights(valid: jax.Array | None) -> Any:
    """Factors that turn a plain mean into the mean over the `valid` items, or 0 without any."""
    if valid is None:
        return 1.0
    return valid * (valid.size / jnp.maximum(valid.sum(dtype=jnp.float32), 1))


def standardize(x: jax.Array, valid: jax.Array | None = None) -> jax.Array:
    """Shift and scale to mean 0 and variance 1. One item, or equal items, give zeros."""
    weights = mean_weights(valid)
    x = x if valid is None else jnp.where(valid, x, 0)
    centred = x - (weights * x).mean()
    return centred * jax.lax.rsqrt((weights * centred**2).mean() + _EPSILON)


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
        weights = mean_weights(None if valid is None else valid.reshape(-1, *[1] * self.mean.ndim))
        added = len(items) if valid is None else valid.sum(dtype=jnp.float32)
        share, mean = added / jnp.maximum(self.count + added, 1), (weights * items).mean(0)
        shift = mean - self.mean
        variance = (1 - share) * (self.variance + share * shift**2)
        variance += share * (weights * (items - mean) ** 2).mean(0)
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

        def forward(sums: jax.Array, now: Any) -> tuple[jax.Array, Any]:
            later = gamma * sums + now[0]
            sums = later if valid is None else jnp.where(now[2], later, sums)
            return jnp.where(now[1], 0.0, sums), sums

        continues = reward.shape[1:] == self.sums.shape
        start = self.sums if continues else jnp.zeros_like(reward[0])
        last, sums = jax.lax.scan(forward, start, (reward, done, valid))
        return type(self)(self.moments.update(sums, valid), last if continues else self.sums)

    def normalize(self, reward: jax.Array) -> jax.Array:
        """reward / std, clipped to ±10. Rewards are not shifted, as that changes the task."""
        return self.moments.replace(mean=0.0).normalize(reward)
