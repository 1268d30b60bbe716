"""Losses, one value a sample. Algorithms minimise their mean.

A policy loss is `loss(policy, sample, algo)`, and a value loss is `loss(value, target)`.
"""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import struct

from pgjax.core.text import constructible
from pgjax.ops.distributions import Distribution

# exp() of more than this would overflow float32 once squared by an optimiser.
_MAX_LOG_RATIO = 20.0


class PolicySample(struct.PyTreeNode):
    """What a policy loss sees of a minibatch: leading axis `[B]`."""

    obs: jax.Array
    action: jax.Array
    log_prob: jax.Array
    """log π(action) of the policy that acted."""
    advantage: jax.Array


@jax.custom_jvp
def held(constant: Any, learned: Any) -> Any:
    """`constant`, which is constant to the gradient that trains `learned` but not to outer ones.

    `jax.lax.stop_gradient` would also hide it from a gradient of the update, such as that of γ.
    """
    return constant


@held.defjvp
def _held_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    return primals[0], jax.tree.map(jax.custom_derivatives.zero_from_primal, primals[0])


def probability_ratio(policy: Distribution, sample: PolicySample) -> jax.Array:
    """ρ = π(a|s) / π_old(a|s)."""
    return jnp.exp(jnp.minimum(policy.log_prob(sample.action) - sample.log_prob, _MAX_LOG_RATIO))


@constructible
def score_loss(policy: Distribution, sample: PolicySample, algo: Any = None) -> jax.Array:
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


def clipped_value_loss(
    value: jax.Array, target: jax.Array, old_value: jax.Array, limit: Any
) -> jax.Array:
    """The larger squared loss of V and of V kept within `limit` of its old value."""
    old_value = held(old_value, value)
    near = old_value + jnp.clip(value - old_value, -limit, limit)
    return jnp.maximum(squared_loss(value, target), squared_loss(near, target))


VALUE_LOSSES = {"squared": squared_loss, "huber": huber_loss}
