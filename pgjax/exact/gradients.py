"""Exact policy gradients (Sutton et al. 2000) and natural gradients (Kakade 2001).

`policy(params, obs)` is any differentiable function that gives a distribution, or probabilities
`[S, A]`, for `mdp.observations`. An algorithm's `policy` is one, with its state as `params`.
Results are shaped as the parameters, or as the actor's. Each objective J weights the states:

    "start_value"      J = Σ start(s) V(s)          d(s) = Σ_t γ^t P(s_t = s)
    "average_reward"   J = Σ μ(s) R_π(s)            d = μ, the stationary distribution
    "average_value"    J = Σ μ(s) V(s)              d = μ / (1 − γ)

and ∇J = Σ d(s) π(a|s) ψ(s, a) Q(s, a), with the differential Q for the last two. The time limit
is ignored. `entropy_coef` adds that multiple of the policy's entropy to each reward.

The solves are dense and stay on the device, as ascent repeats them many thousands of times.
They have JAX's precision: use `jax.enable_x64` for float64.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from numpy.typing import ArrayLike

from pgjax.core import checks
from pgjax.core.deferred import csgraph, optimize
from pgjax.core.env import is_traced
from pgjax.core.errors import InputError, lookup
from pgjax.core.precision import in_full_precision
from pgjax.envs import tables
from pgjax.envs.finite import FiniteMDP
from pgjax.envs.tables import Array
from pgjax.exact.chains import Scalar, Tables, scalar
from pgjax.exact.prediction import evaluate
from pgjax.ops.scores import Policy, over_weights

OBJECTIVES = ("start_value", "average_value", "average_reward")


def check_objective(mdp: FiniteMDP, gamma: Scalar, objective: str) -> None:
    """Raise `InputError` unless the objective exists for policies that try every action."""
    shape = Tables.of(mdp).shape
    if is_traced((mdp, gamma)):
        return
    if objective == "start_value":
        if np.any(gamma == 1):
            evaluate(mdp, np.full(shape, 1 / shape[1]), 1.0)
        return
    if objective == "average_value" and np.any(gamma == 1):
        raise InputError("average_value needs gamma below 1; use average_reward")
    edges = mdp.transitions.any(1) | np.outer(mdp.terminal, mdp.start > 0)
    count, labels = csgraph.connected_components(edges, connection="strong")
    here, there = (labels[states] for states in edges.nonzero())
    if count - len(set(here[here != there])) > 1:
        raise InputError(f"{objective} needs one recurrent class, but {mdp.name} has several")


class Analysis(NamedTuple):
    """A policy on an MDP, solved. Vectors are flat, and `unravel` gives them their shape."""

    value: jax.Array
    occupancy: jax.Array
    advantages: jax.Array
    probs: jax.Array
    weights: jax.Array
    probs_at: Callable[[jax.Array], jax.Array]
    unravel: Callable[[jax.Array], Any]

    @in_full_precision
    def gradient(self, q_values: Array) -> jax.Array:
        """Σ d π ψ Q."""
        pull = jax.vjp(self.probs_at, self.weights)[1]
        return pull(jnp.asarray(self.occupancy[:, None] * q_values, self.probs.dtype))[0]

    @in_full_precision
    def weighted_scores(self) -> jax.Array:
        """√(d π) ψ, as `[S·A, D]`."""
        tables.require_table("the table of scores", self.probs.size, self.weights.size)
        jacobian = jax.jacfwd if self.weights.size <= self.probs.size else jax.jacrev
        scale = jnp.sqrt(self.occupancy)[:, None] * jax.lax.rsqrt(_positive(self.probs))
        slopes = jacobian(self.probs_at)(self.weights)
        return (scale[..., None] * slopes).reshape(self.probs.size, -1)

    def natural_gradient(self, damping: Scalar) -> jax.Array:
        """(F + damping · I)⁺ ∇J, by a regression whose condition is the root of F's."""
        scores = self.weighted_scores()
        targets = jnp.sqrt(self.occupancy[:, None] * self.probs) * self.advantages
        scale = jnp.sqrt(self.occupancy.max())
        return _regression(scores, targets.ravel(), jnp.asarray(damping, scores.dtype), scale)


def _factors(matrix: jax.Array, damping: jax.Array, scale: jax.Array) -> tuple[jax.Array, ...]:
    """U, S, Vᵀ and 1 / (S² + damping), with zeros for the directions that rounding has made."""
    left, sizes, right = jnp.linalg.svd(matrix, full_matrices=False)
    is_real = sizes > jnp.finfo(sizes.dtype).eps * max(matrix.shape) * jnp.maximum(sizes[0], scale)
    inverse = jnp.where(is_real, 1 / (sizes**2 + damping), 0)
    return left, sizes, right * is_real[:, None], inverse


@jax.custom_jvp
@in_full_precision
def _regression(
    matrix: jax.Array, targets: jax.Array, damping: jax.Array, scale: jax.Array
) -> jax.Array:
    """(AᵀA + damping · I)⁺ Aᵀb. Singular values that are tiny beside `scale` count as zero."""
    left, sizes, right, inverse = _factors(matrix, damping, scale)
    return sizes * inverse * (targets @ left) @ right


@_regression.defjvp
@in_full_precision
def _regression_jvp(
    primals: tuple[jax.Array, ...], tangents: tuple[jax.Array, ...]
) -> tuple[jax.Array, jax.Array]:
    """At constant rank (Golub and Pereyra 1973). The SVD's own slope is NaN where values repeat."""
    (matrix, targets, damping, scale), (d_matrix, d_targets, d_damping, _) = primals, tangents
    left, _, right, inverse = _factors(matrix, damping, scale)
    found = _regression(*primals)
    pull = (targets - matrix @ found) @ d_matrix + (d_targets - d_matrix @ found) @ matrix
    turn = left @ (inverse * (targets @ left)) @ d_matrix
    within = inverse * (right @ (pull - d_damping * found)) @ right
    return found, within + turn - (right @ turn) @ right


def _positive(probs: jax.Array) -> jax.Array:
    return jnp.where(probs > 0, probs, 1)


@in_full_precision
def analyze(
    mdp: FiniteMDP,
    policy: Policy,
    params: object,
    gamma: Scalar,
    objective: str,
    entropy_coef: Scalar,
) -> Analysis:
    """Solve for the objective, its weighting of the states, and the advantages."""
    objective, gamma = lookup("objective", objective, OBJECTIVES), scalar("gamma", gamma)
    entropy_coef = scalar("entropy_coef", entropy_coef, checks.non_negative)
    check_objective(mdp, gamma, objective)
    policy, weights = over_weights(policy, params)
    flat, unravel = ravel_pytree(jax.tree.map(lambda x: jnp.asarray(x, float), weights))

    def probs_at(flat: jax.Array) -> jax.Array:
        found = policy(unravel(flat), jnp.asarray(mdp.observations))
        return jnp.asarray(getattr(found, "probs", found))

    probs = probs_at(flat)
    shape = mdp.num_states, mdp.num_actions
    tables.distributions("the policy", tables.numbers("the policy", probs, shape), mdp.terminal)
    alive, identity = ~jnp.asarray(mdp.terminal), jnp.eye(mdp.num_states)
    start, moves = jnp.asarray(mdp.start), jnp.asarray(mdp.transitions) * alive
    rewards = mdp.rewards - entropy_coef * alive[:, None] * jnp.log(_positive(probs))
    is_discounted = objective == "start_value"
    # In the long run, the next episode follows an ending at once.
    moves = (
        moves * gamma if is_discounted else moves + (mdp.transitions @ ~alive)[..., None] * start
    )
    matrix = identity - jnp.einsum("sa,sat->st", probs, moves)
    # The transpose of I − γP needs no row exchanges, which would mix one state's huge value into
    # the others. Adding 1·startᵀ makes the singular equations regular, and shifts the values.
    factors = jax.scipy.linalg.lu_factor(matrix.T if is_discounted else matrix + start)
    solve = functools.partial(jax.scipy.linalg.lu_solve, factors)
    mean_rewards = (probs * rewards).sum(-1)
    occupancy = jnp.maximum(solve(start, trans=int(not is_discounted)), 0) * alive
    q_values = rewards + moves @ solve(mean_rewards, trans=int(is_discounted))
    if objective == "average_value":
        occupancy /= 1 - gamma
    advantages = q_values - (probs * q_values).sum(-1, keepdims=True)
    return Analysis(occupancy @ mean_rewards, occupancy, advantages, probs, flat, probs_at, unravel)


def policy_objective(
    mdp: FiniteMDP,
    policy: Policy,
    params: object,
    gamma: Scalar = 1.0,
    objective: str = "start_value",
    entropy_coef: Scalar = 0.0,
) -> jax.Array:
    """J, which JAX can differentiate to any order."""
    return analyze(mdp, policy, params, gamma, objective, entropy_coef).value


def policy_gradient(
    mdp: FiniteMDP,
    policy: Policy,
    params: object,
    gamma: Scalar = 1.0,
    objective: str = "start_value",
    entropy_coef: Scalar = 0.0,
    q_values: ArrayLike | None = None,
) -> Any:
    """∇J or, given a critic's `q_values [S, A]`, what the theorem gives with them in place of Q."""
    found = analyze(mdp, policy, params, gamma, objective, entropy_coef)
    if q_values is None:
        return found.unravel(found.gradient(found.advantages))
    return found.unravel(found.gradient(tables.numbers("q_values", q_values, found.probs.shape)))


@in_full_precision
def fisher_matrix(
    mdp: FiniteMDP,
    policy: Policy,
    params: object,
    gamma: Scalar = 1.0,
    objective: str = "start_value",
) -> jax.Array:
    """F = Σ d π ψψᵀ, as `[D, D]` in the order of `jax.flatten_util.ravel_pytree`."""
    scores = analyze(mdp, policy, params, gamma, objective, 0.0).weighted_scores()
    tables.require_table("the Fisher matrix", scores.shape[1], scores.shape[1])
    return scores.T @ scores


def natural_gradient(
    mdp: FiniteMDP,
    policy: Policy,
    params: object,
    gamma: Scalar = 1.0,
    objective: str = "start_value",
    entropy_coef: Scalar = 0.0,
    damping: Scalar = 0.0,
) -> Any:
    """(F + damping · I)⁺ ∇J, with the pseudo-inverse because F is often singular."""
    found = analyze(mdp, policy, params, gamma, objective, entropy_coef)
    return found.unravel(found.natural_gradient(scalar("damping", damping, checks.non_negative)))


def compatible_weights(
    mdp: FiniteMDP,
    policy: Policy,
    params: object,
    gamma: Scalar = 1.0,
    objective: str = "start_value",
) -> Any:
    """The shortest ω that minimises Σ d π (Q − ψᵀω)², which is the natural gradient."""
    return natural_gradient(mdp, policy, params, gamma, objective)


class Optimum(NamedTuple):
    """Where `maximize` ended, J there, and SciPy's own account."""

    params: Any
    value: float
    report: "optimize.OptimizeResult"


def maximize(
    mdp: FiniteMDP,
    policy: Policy,
    params: object,
    gamma: Scalar = 1.0,
    objective: str = "start_value",
    entropy_coef: Scalar = 0.0,
    method: str = "L-BFGS-B",
    max_iterations: int = 1000,
) -> Optimum:
    """Ascend from `params` by SciPy's conjugate gradient ("CG") or a quasi-Newton method."""
    method = lookup("method", method, ("L-BFGS-B", "BFGS", "CG"))
    options = {"maxiter": checks.size("max_iterations", max_iterations)}
    first = analyze(mdp, policy, params, gamma, objective, entropy_coef)

    @jax.jit
    def loss(flat: jax.Array) -> tuple[jax.Array, jax.Array]:
        found = analyze(mdp, lambda x, _: first.probs_at(x), flat, gamma, objective, entropy_coef)
        return -found.value, -found.gradient(found.advantages)

    report = optimize.minimize(
        lambda flat: jax.tree.map(np.float64, loss(flat)),
        np.float64(first.weights),
        jac=True,
        method=method,
        options=options,
    )
    return Optimum(first.unravel(jnp.asarray(report.x)), -float(report.fun), report)
