"""Distributions over actions. Each is a pytree with any leading batch axes."""

import math
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from pgjax.core.keys import Key
from pgjax.core.spec import Box

_QUADRATURE_POINTS = 64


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
        log_probs, action = self.log_probs, jnp.asarray(action)
        is_member = (action >= 0) & (action < log_probs.shape[-1])
        return jnp.where(is_member, select(log_probs, action), -jnp.inf)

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


class SquashedGaussian(struct.PyTreeNode):
    """a = centre + radius · tanh(u), with u drawn from `gaussian`: always inside `space`."""

    gaussian: Gaussian
    space: Box = struct.field(pytree_node=False)

    def sample(self, key: Key) -> jax.Array:
        return self.space.squash(self.gaussian.sample(key))

    def mode(self) -> jax.Array:
        """The squashed mean, which is each element's median."""
        return self.space.squash(self.gaussian.mean)

    def sample_and_log_prob(self, key: Key) -> tuple[jax.Array, jax.Array]:
        """A reparameterised draw and its log-density, which is exact even where tanh saturates."""
        base = self.gaussian
        noise = jax.random.normal(key, base.mean.shape, base.mean.dtype)
        u = base.mean + base.std * noise
        each = -0.5 * noise**2 - base.log_std - 0.5 * math.log(2 * math.pi) - self._log_slope(u)
        return self.space.squash(u), base._total(each)

    def log_prob(self, action: Any) -> jax.Array:
        """An action on a bound counts as the nearest one inside it."""
        centre, radius = self.space.centre_and_radius
        edge = 1 - np.finfo(np.float32).eps
        u = jnp.arctanh(jnp.clip((action - centre) / radius, -edge, edge))
        return self.gaussian.log_prob(u) - self.gaussian._total(self._log_slope(u))

    def entropy(self) -> jax.Array:
        """By Gauss-Hermite quadrature, as there is no closed form."""
        base = self.gaussian
        rule = np.polynomial.hermite_e.hermegauss(_QUADRATURE_POINTS)
        points, weights = np.asarray(rule, np.float32)
        slopes = jax.vmap(lambda x: self._log_slope(base.mean + base.std * x), out_axes=-1)(points)
        return base.entropy() + base._total(slopes @ (weights / weights.sum()))

    def _log_slope(self, u: jax.Array) -> jax.Array:
        """log da/du, with 1 − tanh²u written as 4 e^(−2u) / (1 + e^(−2u))²."""
        return np.log(4 * self.space.centre_and_radius[1]) - 2 * (u + jax.nn.softplus(-2 * u))


class Deterministic(struct.PyTreeNode):
    """All the probability on `action`, which ends in `event_dims` axes."""

    action: jax.Array
    event_dims: int = struct.field(pytree_node=False, default=1)

    def sample(self, key: Key) -> jax.Array:
        return self.action

    def mode(self) -> jax.Array:
        return self.action

    def log_prob(self, action: Any) -> jax.Array:
        same = jnp.all(action == self.action, tuple(range(-self.event_dims, 0)))
        return jnp.log(same.astype(jnp.float32))

    def entropy(self) -> jax.Array:
        return jnp.zeros(self.action.shape[: self.action.ndim - self.event_dims], jnp.float32)


class UniformOr(struct.PyTreeNode):
    """Uniform over `space` if the scalar `uniform` is true, and otherwise `policy`."""

    uniform: jax.Array
    policy: Distribution
    space: Box = struct.field(pytree_node=False)

    def sample(self, key: Key) -> jax.Array:
        own_key, policy_key = jax.random.split(key)
        action = self.policy.sample(policy_key)
        drawn = jax.random.uniform(own_key, action.shape, action.dtype, *self.space.bounds)
        return jnp.where(self.uniform, drawn, action)

    def mode(self) -> jax.Array:
        return self.policy.mode()

    def log_prob(self, action: Any) -> jax.Array:
        return jnp.where(self.uniform, -self._log_volume, self.policy.log_prob(action))

    def entropy(self) -> jax.Array:
        return jnp.where(self.uniform, self._log_volume, self.policy.entropy())

    @property
    def _log_volume(self) -> Any:
        return np.log(2 * self.space.centre_and_radius[1]).sum()
