"""Returns and advantages. Arrays are time-major: `[T, ...]`.

Termination removes the bootstrap; termination and truncation both stop a sum over time.
No gradient flows into the values behind a target, so a target may be formed inside a loss. One
that is formed outside it can take `hold=False`, and then passes on gradients with respect to
settings, which reach the values through earlier updates.
"""

from typing import Any

import jax
import jax.numpy as jnp


def discounted_sum(terms: jax.Array, decay: jax.Array) -> jax.Array:
    """x_t = terms_t + decay_t · x_{t+1}, with x_T = 0."""

    def back(later: jax.Array, now: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        total = now[0] + now[1] * later
        return total, total

    terms = jnp.asarray(terms, jnp.result_type(terms, float))
    return jax.lax.scan(back, jnp.zeros_like(terms[0]), (terms, decay), reverse=True)[1]


def discounted_returns(reward: jax.Array, done: jax.Array, gamma: Any) -> jax.Array:
    """G_t = r_t + γ G_{t+1}, up to the end of the episode or of the array."""
    return discounted_sum(reward, jnp.where(done, 0.0, gamma))


def td_target(
    reward: jax.Array, next_value: jax.Array, terminated: jax.Array, gamma: Any, hold: bool = True
) -> jax.Array:
    """y = r + γ V(s′), or r where the episode terminated."""
    next_value = jax.lax.stop_gradient(next_value) if hold else next_value
    return reward + gamma * jnp.where(terminated, 0.0, next_value)


def gae(
    reward: jax.Array,
    value: jax.Array,
    next_value: jax.Array,
    terminated: jax.Array,
    truncated: jax.Array,
    gamma: Any,
    gae_lambda: Any,
    hold: bool = True,
) -> jax.Array:
    """Â_t = δ_t + γλ Â_{t+1}, with δ_t = r_t + γ V(s′_t) − V(s_t) (Schulman et al. 2016).

    `next_value` is the value of the true successor. Â + V is the λ-return.
    """
    value = jax.lax.stop_gradient(value) if hold else value
    errors = td_target(reward, next_value, terminated, gamma, hold) - value
    done = jnp.logical_or(terminated, truncated)
    return discounted_sum(errors, jnp.where(done, 0.0, gamma * gae_lambda))


def lambda_returns(
    reward: jax.Array,
    next_value: jax.Array,
    terminated: jax.Array,
    truncated: jax.Array,
    gamma: Any,
    trace_decay: Any,
    hold: bool = True,
) -> jax.Array:
    """G_t = r_t + γ [(1 − λ) V(s′_t) + λ G_{t+1}], with λ = `trace_decay`.

    At a truncation and at the end of the array, G_t = r_t + γ V(s′_t). With V = max Q these are
    the targets of Peng's Q(λ) (Peng and Williams 1996).
    """
    stops = jnp.logical_or(terminated, truncated).at[-1].set(True)
    share = jnp.where(stops, 0.0, trace_decay)
    terms = td_target(reward, next_value, terminated, gamma * (1 - share), hold)
    return discounted_sum(terms, gamma * share)
