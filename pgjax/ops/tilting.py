"""Shifting probability towards the better actions, by a given amount."""

import jax
import jax.numpy as jnp

from pgjax.core.trees import Scalar
from pgjax.ops.distributions import Categorical, log_of

# These find η to 0.2%, between a millionth of the values' range and a thousand times it.
_LOG_RANGE, _HALVINGS = (-14.0, 7.0), 13


def tilted_within_kl(
    probs: jax.Array, values: jax.Array, limit: Scalar
) -> tuple[jax.Array, jax.Array]:
    """q ∝ p exp(values / η) `[B, M]`, and the η at which the mean KL(q ‖ p) is `limit`.

    This q has the largest mean value within the limit (Peters et al. 2010). The KL falls as η
    grows, so bisection finds it.
    """
    old, is_possible = Categorical(log_of(probs)), probs > 0
    gaps = jnp.where(
        is_possible, values - values.max(-1, keepdims=True, where=is_possible, initial=-jnp.inf), 0
    )
    scale = 1e-12 - gaps.min()

    def tilted(log_temperature: jax.Array) -> Categorical:
        return Categorical(old.logits + gaps / scale * jnp.exp(-log_temperature))

    def halved(ends: jax.Array, _: None) -> tuple[jax.Array, None]:
        middle = ends.mean()
        is_far = jnp.mean(tilted(middle).kl(old)) > limit
        return jnp.where(jnp.array([is_far, ~is_far]), middle, ends), None

    found = jax.lax.scan(halved, jnp.array(_LOG_RANGE, gaps.dtype), length=_HALVINGS)[0].mean()
    return tilted(found).probs, scale * jnp.exp(found)
