"""Distributions over actions. Each is a pytree with any leading batch axes."""

import math
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from flax import struct

from pgjax.core.keys import Key


class Distribution(Protocol):
    """What `policy` returns."""

    def sample(self, key: Key) -> jax.Array: ...
    def mode(self) -> jax.Array: ...
    def log_prob(self, action: Any) -> jax.Array: ...
    def entropy(self) -> jax.Array: ...


def select(values: jax.Array, index: Any) -> jax.Array:
    """`values[..., index]` for `values [..., A]` and `index [...]`.

    A mask, unlike a gather, has a gradient that needs no scatter.
    """
    chosen = jnp.asarray(index)[..., None] == jnp.arange(values.shape[-1])
    return jnp.where(chosen, values, 0).sum(-1)


class _OverIndices(struct.PyTreeNode):
    @property
    def log_probs(self) -> jax.Array:
        raise NotImplementedError

    @property
    def probs(self) -> jax.Array:
        """`[..., A]`."""
        return jnp.exp(self.log_probs)

    def log_prob(self, action: Any) -> jax.Array:
        return select(self.log_probs, action)

    def entropy(self) -> jax.Array:
        probs = self.probs
        return -(probs * jnp.where(probs > 0, self.log_probs, 0)).sum(-1)

    def kl(self, other: "_OverIndices") -> jax.Array:
        """KL(self ‖ other)."""
        probs = self.probs
        return (probs * jnp.where(probs > 0, self.log_probs - other.log_probs, 0)).sum(-1)


class Categorical(_OverIndices):
    """π(a) ∝ exp(logits[..., a]). A logit of −inf rules an action out."""

    logits: jax.Array

    @property
    def log_probs(self) -> jax.Array:
        return jax.nn.log_softmax(self.logits)

    def sample(self, key: Key) -> jax.Array:
        return jax.random.categorical(key, self.logits).astype(jnp.int32)

    def mode(self) -> jax.Array:
        return jnp.argmax(self.logits, -1).astype(jnp.int32)


class EpsilonGreedy(_OverIndices):
    """Uniform with probability `epsilon [...]`, else uniform over the largest `values [..., A]`."""

    values: jax.Array
    epsilon: Any = 0.0

    @property
    def _best(self) -> jax.Array:
        return self.values == self.values.max(-1, keepdims=True)

    @property
    def probs(self) -> jax.Array:
        best, epsilon = self._best, jnp.asarray(self.epsilon)[..., None]
        return epsilon / best.shape[-1] + (1 - epsilon) * best / best.sum(-1, keepdims=True)

    @property
    def log_probs(self) -> jax.Array:
        return jnp.log(self.probs)

    def sample(self, key: Key) -> jax.Array:
        *batch, actions = self.values.shape
        draws = jax.random.uniform(key, (*batch, actions + 1), jnp.float32)
        allowed = self._best | (draws[..., 0] < self.epsilon)[..., None]
        return jnp.argmax(jnp.where(allowed, draws[..., 1:], -1), -1).astype(jnp.int32)

    def mode(self) -> jax.Array:
        return jnp.argmax(self.values, -1).astype(jnp.int32)


class Gaussian(struct.PyTreeNode):
    """Independent normals. `mean` and `log_std` end in the action's `event_dims` axes."""

    mean: jax.Array
    log_std: jax.Array
    event_dims: int = struct.field(pytree_node=False, default=1)

    @property
    def std(self) -> jax.Array:
        return jnp.exp(self.log_std)

    def sample(self, key: Key) -> jax.Array:
        return self.mean + self.std * jax.random.normal(key, self.mean.shape, self.mean.dtype)

    def mode(self) -> jax.Array:
        return self.mean

    def log_prob(self, action: Any) -> jax.Array:
        z = (action - self.mean) * jnp.exp(-self.log_std)
        return self._total(-0.5 * z**2 - self.log_std - 0.5 * math.log(2 * math.pi))

    def entropy(self) -> jax.Array:
        each = self.log_std + 0.5 * math.log(2 * math.pi * math.e)
        return self._total(jnp.broadcast_to(each, self.mean.shape))

    def kl(self, other: "Gaussian") -> jax.Array:
        """KL(self ‖ other)."""
        log_ratio = self.log_std - other.log_std
        z = (self.mean - other.mean) * jnp.exp(-other.log_std)
        return self._total(0.5 * (jnp.expm1(2 * log_ratio) + z**2) - log_ratio)

    def _total(self, each: jax.Array) -> jax.Array:
        return each.sum(tuple(range(-self.event_dims, 0)))
