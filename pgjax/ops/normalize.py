"""Running statistics for observation and reward normalisation."""

from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
from flax import struct

from pgjax.core.errors import InputError
from pgjax.core.spaces import Box, map_leaves
from pgjax.core.spec import MASK, Spec
from pgjax.core.transition import Transition
from pgjax.core.trees import Obs, Scalar, Tree

_EPSILON = 1e-8
_CLIP = 10.0


def mean_weights(valid: jax.Array | None) -> Scalar:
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


def spread(rows: jax.Array) -> jax.Array:
    """The standard deviation of each column. Its derivative is 0, and not NaN, where it is 0."""
    variance = rows.var(0)
    return jnp.where(variance == 0, 0, jnp.sqrt(jnp.where(variance == 0, 1, variance)))


class Moments(struct.PyTreeNode):
    """The mean and variance of everything seen so far; 0 and 1 before the first item."""

    count: jax.Array
    mean: jax.Array
    variance: jax.Array

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> Self:
        """The moments of items of this shape, before any."""
        zeros = jnp.zeros(shape, jnp.float32)
        return cls(jnp.zeros((), jnp.float32), zeros, zeros + 1)

    def update(self, items: jax.Array, valid: jax.Array | None = None) -> Self:
        """Merge in `items [..., *shape]` where `valid [...]` is true (Chan et al. 1979)."""
        items = jnp.asarray(items, self.mean.dtype).reshape(-1, *self.mean.shape)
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
        self, reward: jax.Array, done: jax.Array, gamma: Scalar, valid: jax.Array | None = None
    ) -> Self:
        """Take in `reward [T, N]`. A batch of another width starts its sums from zero."""

        def forward(sums: jax.Array, now: Tree) -> tuple[jax.Array, jax.Array]:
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


class Normalizer(struct.PyTreeNode):
    """Running statistics of the observations and of the rewards. Either may be switched off.

    Only an observation's `Box` entries are standardised, and never its mask.
    """

    obs: Tree
    """`Moments` or None, for each array of an observation."""
    reward: RewardScale | None

    @classmethod
    def empty(
        cls, spec: Spec, observations: bool, rewards: bool = False, num_envs: int = 1
    ) -> Self:
        """The normaliser before any experience."""
        moments = None
        if observations:
            if spec.is_tabular:
                raise InputError(f"normalize_observations needs a Box, not {spec.observation}")
            moments = map_leaves(
                lambda x: Moments.empty(x.shape) if isinstance(x, Box) else None, spec.observation
            )
            moments = moments | {MASK: None} if spec.has_mask else moments
        return cls(moments, RewardScale.empty(num_envs) if rewards else None)

    def update(self, batch: Transition, gamma: Scalar) -> Self:
        """The normaliser that has also seen `batch [time, envs]`."""
        scale = self.reward and self.reward.update(batch.reward, batch.done, gamma, batch.valid)
        return self.update_observations(batch.obs, batch.valid).replace(reward=scale)

    def update_observations(self, obs: Obs, valid: jax.Array | None = None) -> Self:
        """The normaliser that has also seen these observations, where `valid`."""
        return self.replace(obs=self._map(lambda m, x: m and m.update(x, valid), obs))

    def observations(self, obs: Obs) -> Obs:
        """Observations as a network takes them."""
        return self._map(lambda moments, x: x if moments is None else moments.normalize(x), obs)

    def rewards(self, reward: jax.Array) -> jax.Array:
        """Rewards as a learner takes them."""
        return reward if self.reward is None else self.reward.normalize(reward)

    def _map(self, function: Callable[[Moments | None, Obs], Tree], obs: Obs) -> Tree:
        return jax.tree.map(function, self.obs, obs, is_leaf=lambda x: not isinstance(x, dict))
