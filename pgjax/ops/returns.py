"""Returns and advantages. Arrays are time-major: `[T, ...]`.

Termination removes the bootstrap; termination and truncation both stop a sum over time.
No gradient flows into the values behind a target, so a target may be formed inside a loss. One
that is formed outside it can take `hold=False`, and then passes on gradients with respect to
settings, which reach the values through earlier updates.
"""

import jax
import jax.numpy as jnp

from pgjax.core.precision import in_full_precision
from pgjax.core.trees import Scalar


def discounted_sum(terms: jax.Array, decay: jax.Array) -> jax.Array:
    """x_t = terms_t + decay_t · x_{t+1}, with x_T = 0."""

    def back(later: jax.Array, now: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        total = now[0] + now[1] * later
        return total, total

    terms = jnp.asarray(terms, jnp.result_type(terms, float))
    return jax.lax.scan(back, jnp.zeros_like(terms[0]), (terms, decay), reverse=True)[1]


def discounted_returns(reward: jax.Array, done: jax.Array, gamma: Scalar) -> jax.Array:
    """G_t = r_t + γ G_{t+1}, up to the end of the episode or of the array.

    >>> pg.ops.discounted_returns(jnp.ones(3), jnp.array([False, True, False]), 0.5).tolist()
    [1.5, 1.0, 1.0]
    """
    return discounted_sum(reward, jnp.where(done, 0.0, gamma))


def td_target(
    reward: jax.Array,
    next_value: jax.Array,
    terminated: jax.Array,
    gamma: Scalar,
    hold: bool = True,
) -> jax.Array:
    """y = r + γ V(s′), or r where the episode terminated."""
    next_value = jax.lax.stop_gradient(next_value) if hold else next_value
    return reward + gamma * jnp.where(terminated, 0.0, next_value)


@in_full_precision
def n_step_rewards(
    rewards: jax.Array, length: jax.Array, gamma: Scalar
) -> tuple[jax.Array, Scalar]:
    """Σ_{k<m} γ^k r_k and γ^m, for `rewards [n, B]` that are zero from m = `length [B]` on."""
    if len(rewards) == 1:
        return rewards[0], gamma
    powers = jnp.cumprod(jnp.full(len(rewards) + 1, gamma, jnp.float32).at[0].set(1))
    return powers[:-1] @ rewards, powers[length]


def gae(
    reward: jax.Array,
    value: jax.Array,
    next_value: jax.Array,
    terminated: jax.Array,
    truncated: jax.Array,
    gamma: Scalar,
    gae_lambda: Scalar,
    hold: bool = True,
) -> jax.Array:
    """Â_t = δ_t + γλ Â_{t+1}, with δ_t = r_t + γ V(s′_t) − V(s_t) (Schulman et al. 2016).

    `next_value` is the value of the true successor. Â + V is the λ-return.

    >>> zeros, never = jnp.zeros(2), jnp.zeros(2, bool)
    >>> pg.ops.gae(jnp.ones(2), zeros, zeros, never, never, gamma=1.0, gae_lambda=0.5).tolist()
    [1.5, 1.0]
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
    gamma: Scalar,
    trace_decay: Scalar,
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
