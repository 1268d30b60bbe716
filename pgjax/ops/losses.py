"""Losses, one value a sample. Algorithms minimise their mean.

A policy loss is `loss(policy, sample, algo)`, and a value loss is `loss(value, target)`.
"""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import optax
from flax import struct

from pgjax.core import checks
from pgjax.core.text import constructible
from pgjax.core.trees import Obs, Scalar, Tree
from pgjax.ops.distributions import Distribution
from pgjax.ops.normalize import mean_weights

# exp() of more than this would overflow float32 once squared by an optimiser.
_MAX_LOG_RATIO = 20.0


class PolicySample(struct.PyTreeNode):
    """What a policy loss sees of a minibatch: `[B]` steps, or `[T, B]` with a memory."""

    obs: Obs
    """The observation, not normalised."""
    action: jax.Array
    """The action as drawn."""
    log_prob: jax.Array
    """log π(action) of the policy that acted."""
    advantage: jax.Array
    """Â."""


@jax.custom_jvp
def held[T](constant: T, learned: Tree) -> T:
    """`constant`, which is constant to the gradient that trains `learned` but not to outer ones.

    `jax.lax.stop_gradient` would also hide it from a gradient of the update, such as that of γ.
    """
    return constant


@held.defjvp
def _held_jvp(primals: Sequence[Tree], tangents: Sequence[Tree]) -> tuple[Tree, Tree]:
    return primals[0], jax.tree.map(jax.custom_derivatives.zero_from_primal, primals[0])


def probability_ratio(policy: Distribution, sample: PolicySample) -> jax.Array:
    """ρ = π(a|s) / π_old(a|s)."""
    return jnp.exp(jnp.minimum(policy.log_prob(sample.action) - sample.log_prob, _MAX_LOG_RATIO))


@constructible
def score_loss(policy: Distribution, sample: PolicySample, algo: object = None) -> jax.Array:
    """−Â log π(a|s), whose gradient is the likelihood-ratio estimate (Williams 1992)."""
    log_prob = policy.log_prob(sample.action)
    return -held(sample.advantage, log_prob) * log_prob


@constructible
def clipped_surrogate_loss(policy: Distribution, sample: PolicySample, algo: Any) -> jax.Array:
    """−min(ρÂ, clip(ρ, 1 − ε, 1 + ε) Â) with ε = `algo.clip_eps` (Schulman et al. 2017)."""
    ratio = probability_ratio(policy, sample)
    advantage = held(sample.advantage, ratio)
    clipped = jnp.clip(ratio, 1 - algo.clip_eps, 1 + algo.clip_eps)
    return -jnp.minimum(ratio * advantage, clipped * advantage)


def squared_loss(value: jax.Array, target: jax.Array) -> jax.Array:
    """½ (V − y)², with y held constant."""
    return 0.5 * (value - held(target, value)) ** 2


def huber_loss(value: jax.Array, target: jax.Array) -> jax.Array:
    """½ (V − y)² up to an error of 1 and linear beyond it, with y held constant."""
    return optax.huber_loss(value, held(target, value))


def expectile_loss(value: jax.Array, target: jax.Array, expectile: Scalar) -> jax.Array:
    """|τ − 1(y < V)| (y − V)², with y held constant. Near τ = 1 its minimum nears the largest y."""
    return 2 * jnp.where(target < value, 1 - expectile, expectile) * squared_loss(value, target)


def clipped_value_loss(
    value: jax.Array, target: jax.Array, old_value: jax.Array, limit: Scalar
) -> jax.Array:
    """The larger squared loss of V and of V kept within `limit` of its old value."""
    old_value = held(old_value, value)
    near = old_value + jnp.clip(value - old_value, -limit, limit)
    return jnp.maximum(squared_loss(value, target), squared_loss(near, target))


_VALUE_LOSSES = {"squared": squared_loss, "huber": huber_loss}
_ValueLoss = str | Callable[[jax.Array, jax.Array], jax.Array]

ValueLoss = Annotated[_ValueLoss, checks.one_of(*_VALUE_LOSSES, or_function=True)]
"""One of "squared" and "huber", or a function `loss(value, target)`."""
PolicyLoss = Annotated[Callable[..., jax.Array], checks.function]
"""A function `loss(policy, sample, algo)`."""


def value_loss(choice: _ValueLoss, value: jax.Array, target: jax.Array) -> jax.Array:
    """The loss that a `ValueLoss` field names."""
    return (_VALUE_LOSSES[choice] if isinstance(choice, str) else choice)(value, target)


def explained_variance(
    value: jax.Array, target: jax.Array, valid: jax.Array | None = None
) -> jax.Array:
    """1 − Var(y − V) / Var(y): 1 for a perfect critic, and NaN if the targets are all equal."""
    weights = mean_weights(valid)
    left, total = (
        jnp.mean(weights * (x - jnp.mean(weights * x)) ** 2) for x in (target - value, target)
    )
    return jnp.where(total > 0, 1 - left / jnp.where(total > 0, total, 1), jnp.nan)
