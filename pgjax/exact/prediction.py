"""The values and occupancies of a given policy: probabilities `[S, A]`, or actions `[S]`.

Answers are NumPy float64. Under `jit`, `vmap` and `grad` they are still solved in float64, on
the host, and then rounded; where a plain call would raise `InputError`, they are NaN.
"""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from pgjax.core import checks
from pgjax.core.deferred import sparse
from pgjax.core.env import is_traced
from pgjax.envs.finite import FiniteMDP
from pgjax.envs.tables import Array
from pgjax.exact.chains import HostScalar, Model, Scalar, Tables, as_probs, scalar, unknown
from pgjax.ops.host import on_host


def evaluate(mdp: FiniteMDP, probs: ArrayLike, gamma: Scalar, horizon: int | None = None) -> Array:
    """The values `[S]` that solve V = R_π + γ P_π V, or the sum of the first `horizon` rewards.

    Terminal states are worth 0. The time limit is no part of the task: pass
    `horizon=mdp.max_steps` with `gamma=1` for the mean return of episodes as they are played.
    """
    tables = Tables.of(mdp)
    probs = as_probs(tables, probs)
    return _accumulate(tables, probs, (probs * mdp.rewards).sum(-1), gamma, horizon, False)


def expected_return(
    mdp: FiniteMDP, probs: ArrayLike, gamma: Scalar, horizon: int | None = None
) -> Array:
    """J = Σ start(s) V(s)."""
    return (evaluate(mdp, probs, gamma, horizon) * mdp.start).sum()


def action_values(mdp: FiniteMDP, probs: ArrayLike, gamma: Scalar) -> Array:
    """Q = R + γ P V, `[S, A]`."""
    values = evaluate(mdp, probs, gamma)
    return mdp.rewards + gamma * (mdp.probabilities * values[mdp.successors]).sum(-1)


def occupancy(
    mdp: FiniteMDP,
    probs: ArrayLike,
    gamma: Scalar,
    horizon: int | None = None,
    normalize: bool = False,
) -> Array:
    """The discounted visits d(s) = Σ_t γ^t P(s_t = s), `[S]`, so that J = Σ d(s) π(a|s) R(s, a).

    Terminal states are not visited. `normalize` scales d to sum to 1.
    """
    tables = Tables.of(mdp)
    start = tables.start * ~tables.terminal
    visits = _accumulate(tables, as_probs(tables, probs), start, gamma, horizon, True)
    return visits / visits.sum() if normalize else visits


def _accumulate(
    mdp: Tables, probs: Array, amounts: Array, gamma: Scalar, horizon: int | None, forward: bool
) -> Array:
    """Σ_t (γP_π)^t amounts, or the same with the transpose."""
    gamma, horizon = scalar("gamma", gamma), checks.optional(checks.count)("horizon", horizon)

    def solve(amounts: Array, forward: bool) -> Array:
        def total(
            mdp: Tables, probs: np.ndarray, amounts: np.ndarray, gamma: HostScalar
        ) -> np.ndarray:
            chain = Model(mdp).follow(probs)
            if horizon is None:
                return chain.accumulate(amounts, gamma, forward)
            return truncated_sum(chain.moves.T if forward else chain.moves, amounts, gamma, horizon)

        return on_host(total, unknown(len(amounts)), mdp, probs, amounts, gamma)

    if not is_traced((mdp, probs, amounts, gamma)):
        return solve(amounts, forward)

    amounts, successors = jnp.asarray(amounts, float), jnp.asarray(mdp.successors)
    goes_on = ~jnp.asarray(mdp.terminal)[successors]
    weights = jnp.asarray(gamma * probs[..., None] * mdp.probabilities * goes_on, float)

    def move(x: jax.Array) -> jax.Array:
        if forward:
            return jnp.zeros_like(x).at[successors].add(weights * x[:, None, None])
        return (weights * x[successors]).sum((1, 2))

    if horizon is not None:
        return jax.lax.fori_loop(0, horizon, lambda _, x: amounts + move(x), 0 * amounts)
    return jax.lax.custom_linear_solve(
        lambda x: x - move(x),
        amounts,
        lambda _, b: jnp.asarray(solve(b, forward)),
        lambda _, b: jnp.asarray(solve(b, not forward)),
    )


def truncated_sum(
    moves: sparse.spmatrix, amounts: np.ndarray, gamma: HostScalar, horizon: int
) -> np.ndarray:
    """Σ_{t < horizon} (γ moves)^t amounts."""
    total = np.zeros_like(amounts)
    for _ in range(horizon):
        total = amounts + gamma * (moves @ total)
    return total
