"""Eligibility traces for values that are linear in their weights (Sutton and Barto, chapter 12).

`trace` and the gradient `x` have the weights' shape, and `decay` is γλ. The step size α is inside
the trace, so it may differ from state to state; a TD error δ then adds δ · trace to the weights.
"""

from typing import Any

import jax
import jax.numpy as jnp


def accumulating_trace(trace: jax.Array, x: jax.Array, decay: Any, rate: Any) -> jax.Array:
    """z ← γλ z + α x."""
    return decay * trace + rate * x


def replacing_trace(trace: jax.Array, x: jax.Array, decay: Any, rate: Any) -> jax.Array:
    """z ← α x where x is active, and γλ z elsewhere. It is meant for features that are 0 or 1."""
    return jnp.where(x != 0, rate * x, decay * trace)


def dutch_trace(trace: jax.Array, x: jax.Array, decay: Any, rate: Any) -> jax.Array:
    """z ← γλ z + α (1 − γλ zᵀx) x."""
    return decay * trace + rate * (1 - decay * (trace * x).sum()) * x


def true_online_change(
    trace: jax.Array, x: jax.Array, error: jax.Array, drift: jax.Array, rate: Any
) -> jax.Array:
    """Δw = (δ + d) z − α d x, for a dutch trace (van Seijen et al. 2016).

    The drift d is how far the previous update moved this state's value.
    """
    return (error + drift) * trace - rate * drift * x


TRACES = {
    "accumulating": accumulating_trace,
    "replacing": replacing_trace,
    "true-online": dutch_trace,
}
