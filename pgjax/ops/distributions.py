"""Distributions over actions. Each is a pytree with any leading batch axes."""

import math
from collections.abc import Sequence
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import ArrayLike

from pgjax.core.keys import Key
from pgjax.core.spaces import Box, MultiDiscrete
from pgjax.core.spec import Spec, combined
from pgjax.core.trees import Scalar, Tree

_QUADRATURE_POINTS = 64


class Distribution(Protocol):
    """What `policy` returns. One over discrete actions also has `probs [..., A]`."""

    def sample(self, key: Key) -> jax.Array:
        """An action for each observation."""

    def mode(self) -> jax.Array:
        """The most likely action."""

    def log_prob(self, action: ArrayLike) -> jax.Array:
        """log π(action)."""

    def entropy(self) -> jax.Array:
        """−E log π."""


def select(values: jax.Array, index: ArrayLike) -> jax.Array:
    """`values[..., index]` for `values [..., A]` and `index [...]`.

    A mask, unlike a gather, has a gradient that needs no scatter.
    """
    chosen = jnp.asarray(index)[..., None] == jnp.arange(values.shape[-1])
    return jnp.where(chosen, values, 0).sum(-1)


def log_of(probs: jax.Array) -> jax.Array:
    """The logarithm, whose derivative is 0 and not NaN where a probability is 0."""
    is_zero = probs == 0
    return jnp.where(is_zero, -jnp.inf, jnp.log(jnp.where(is_zero, 1, probs)))


class _OverIndices(struct.PyTreeNode):
    @property
    def log_probs(self) -> jax.Array:
        raise NotImplementedError

    @property
    def probs(self) -> jax.Array:
        """`[..., A]`."""
        return jnp.exp(self.log_probs)

    def log_prob(self, action: ArrayLike) -> jax.Array:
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
    """π(a) ∝ exp(logits[..., a]). A logit of −inf rules an action out.

    >>> pg.Categorical(jnp.array([0.0, -jnp.inf, 0.0])).probs.tolist()
    [0.5, 0.0, 0.5]
    """

    logits: jax.Array

    @property
    def log_probs(self) -> jax.Array:
        return jax.nn.log_softmax(self.logits)

    def sample(self, key: Key) -> jax.Array:
        return jax.random.categorical(key, self.logits).astype(jnp.int32)

    def mode(self) -> jax.Array:
        return jnp.argmax(self.logits, -1).astype(jnp.int32)


class EpsilonGreedy(_OverIndices):
    """Uniform with probability `epsilon [...]`, else uniform over the largest `values [..., A]`.

    A value of −inf rules an action out.

    >>> pg.EpsilonGreedy(jnp.array([1.0, -jnp.inf, 0.0]), epsilon=0.5).probs.tolist()
    [0.75, 0.0, 0.25]
    """

    values: jax.Array
    epsilon: Scalar = 0.0

    @property
    def _best(self) -> jax.Array:
        return self.values == self.values.max(-1, keepdims=True)

    @property
    def probs(self) -> jax.Array:
        best, epsilon = self._best, jnp.asarray(self.epsilon)[..., None]
        explored, greedy = (x / x.sum(-1, keepdims=True) for x in (self.values != -jnp.inf, best))
        return epsilon * explored + (1 - epsilon) * greedy

    @property
    def log_probs(self) -> jax.Array:
        return log_of(self.probs)

    def sample(self, key: Key) -> jax.Array:
        *batch, actions = self.values.shape
        return self.action_for(jax.random.uniform(key, (*batch, actions + 1), jnp.float32))

    def action_for(self, draws: jax.Array) -> jax.Array:
        """The sample that uniform `draws [..., A + 1]` give."""
        explores = (draws[..., 0] < self.epsilon)[..., None]
        allowed = self._best | (explores & (self.values != -jnp.inf))
        return jnp.argmax(jnp.where(allowed, draws[..., 1:], -1), -1).astype(jnp.int32)

    def mode(self) -> jax.Array:
        return jnp.argmax(self.values, -1).astype(jnp.int32)


class Independent(struct.PyTreeNode):
    """Several choices, each from one of the `parts`. Actions are `[..., len(parts)]`."""

    parts: Sequence[Categorical]

    @property
    def probs(self) -> jax.Array:
        """`[..., combinations]`, in the order of `MultiDiscrete.index`."""
        return combined(jnp.multiply, [part.probs for part in self.parts])

    def sample(self, key: Key) -> jax.Array:
        keys = jax.random.split(key, len(self.parts))
        return jnp.stack([part.sample(keys[i]) for i, part in enumerate(self.parts)], -1)

    def mode(self) -> jax.Array:
        return jnp.stack([part.mode() for part in self.parts], -1)

    def log_prob(self, action: ArrayLike) -> jax.Array:
        choices = zip(self.parts, jnp.unstack(jnp.asarray(action), axis=-1), strict=True)
        return jnp.stack([part.log_prob(choice) for part, choice in choices]).sum(0)

    def entropy(self) -> jax.Array:
        return jnp.stack([part.entropy() for part in self.parts]).sum(0)

    def kl(self, other: "Independent") -> jax.Array:
        """KL(self ‖ other)."""
        return jnp.stack([x.kl(y) for x, y in zip(self.parts, other.parts, strict=True)]).sum(0)


class Joint(struct.PyTreeNode):
    """Several choices at once, from a distribution over the numbers of their combinations."""

    numbers: Categorical | EpsilonGreedy
    space: MultiDiscrete = struct.field(pytree_node=False)

    @property
    def probs(self) -> jax.Array:
        """`[..., combinations]`, in the order of `MultiDiscrete.index`."""
        return self.numbers.probs

    def sample(self, key: Key) -> jax.Array:
        return self.space.member(self.numbers.sample(key))

    def mode(self) -> jax.Array:
        return self.space.member(self.numbers.mode())

    def log_prob(self, action: ArrayLike) -> jax.Array:
        action = jnp.asarray(action)
        log_prob = self.numbers.log_prob(self.space.index(action))
        return jnp.where(self.space.holds(action).all(-1), log_prob, -jnp.inf)

    def entropy(self) -> jax.Array:
        return self.numbers.entropy()

    def kl(self, other: "Joint") -> jax.Array:
        """KL(self ‖ other)."""
        return self.numbers.kl(other.numbers)


Choice = Categorical | EpsilonGreedy | Joint


def over_actions(numbers: Categorical | EpsilonGreedy, spec: Spec) -> Choice:
    """A distribution over `spec.num_actions` numbers as one over the actions behind them."""
    return Joint(numbers, spec.action) if isinstance(spec.action, MultiDiscrete) else numbers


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

    def log_prob(self, action: ArrayLike) -> jax.Array:
        z = (jnp.asarray(action) - self.mean) * jnp.exp(-self.log_std)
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

    def sample_and_unit_log_prob(self, key: Key) -> tuple[jax.Array, jax.Array]:
        """The same, with the density of the action mapped to [−1, 1], which has no units."""
        action, log_prob = self.sample_and_log_prob(key)
        return action, log_prob + np.log(self.space.centre_and_radius[1]).sum()

    def log_prob(self, action: ArrayLike) -> jax.Array:
        """An action on a bound counts as the nearest one inside it."""
        centre, radius = self.space.centre_and_radius
        edge = 1 - np.finfo(np.float32).eps
        u = jnp.arctanh(jnp.clip((jnp.asarray(action) - centre) / radius, -edge, edge))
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
        return -2 * (u + jax.nn.softplus(-2 * u)) + np.log(4 * self.space.centre_and_radius[1])


class _Wrapping(struct.PyTreeNode):
    distribution: Tree

    def __getattr__(self, name: str) -> Tree:
        if name.startswith("_") or name == "distribution":
            raise AttributeError(name)
        return getattr(self.distribution, name)


class WithMemory(_Wrapping):
    """A recurrent policy's distribution, with the `memory` that goes into the next call."""

    memory: jax.Array


class WithExtras(_Wrapping):
    """A distribution with named arrays `[N, ...]`, which a collector adds to `batch.extras`."""

    extras: dict[str, Tree]


class Deterministic(struct.PyTreeNode):
    """All the probability on `action`, which ends in `event_dims` axes."""

    action: jax.Array
    event_dims: int = struct.field(pytree_node=False, default=1)

    def sample(self, key: Key) -> jax.Array:
        return self.action

    def mode(self) -> jax.Array:
        return self.action

    def log_prob(self, action: ArrayLike) -> jax.Array:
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

    def log_prob(self, action: ArrayLike) -> jax.Array:
        return jnp.where(self.uniform, -self._log_volume, self.policy.log_prob(action))

    def entropy(self) -> jax.Array:
        return jnp.where(self.uniform, self._log_volume, self.policy.entropy())

    @property
    def _log_volume(self) -> float:
        return np.log(2 * self.space.centre_and_radius[1]).sum()
