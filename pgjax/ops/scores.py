"""Score functions ψ = ∇log π(a|s), and products with the Fisher matrix E[ψψᵀ].

A policy is any function `policy(params, obs)` that returns a distribution. An algorithm's
`policy` is one, with a train state as `params`; derivatives are then for the actor's parameters.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

from pgjax.core.precision import in_full_precision
from pgjax.core.state import TrainState
from pgjax.core.trees import Obs, Params, Scalar, Tree
from pgjax.ops.control import while_loop

Policy = Callable[[Params, Obs], Tree]

# Conjugate gradient has converged once its residual is this share of the first.
_TOLERANCE = 1e-5


def over_weights(policy: Policy, params: Params) -> tuple[Policy, Params]:
    """The policy as a function of only the weights θ to differentiate, and those weights."""
    if not isinstance(params, TrainState):
        return policy, params
    held = params.params
    if isinstance(held, dict) and "actor" in held:
        return lambda w, obs: policy(params.replace(params=held | {"actor": w}), obs), held["actor"]
    return lambda w, obs: policy(params.replace(params=w), obs), held


def score(policy: Policy, params: Params, obs: Obs, action: jax.Array) -> Params:
    """ψ by automatic differentiation. Each leaf has the batch's axes, then its own."""
    policy, weights = over_weights(policy, params)
    obs = jax.tree.map(jnp.asarray, obs, is_leaf=lambda part: not isinstance(part, dict))
    action = jnp.asarray(action)
    one = jax.grad(lambda weights, obs, action: policy(weights, obs).log_prob(action))
    for _ in jax.eval_shape(lambda: policy(weights, obs).log_prob(action)).shape:
        one = jax.vmap(one, (None, 0, 0))
    return one(weights, obs, action)


def softmax_score(weights: jax.Array, features: jax.Array, action: jax.Array) -> jax.Array:
    """φ(s, a) − Σ_b π(b|s) φ(s, b), for π ∝ exp(θᵀφ) and `features [..., A, D]`."""
    probs = jax.nn.softmax(features @ weights)
    return jnp.einsum("...a,...ad->...d", jax.nn.one_hot(action, probs.shape[-1]) - probs, features)


def gaussian_score(
    mean: Scalar, std: Scalar, features: jax.Array, action: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The scores of θ_μ and θ_σ in N(φᵀθ_μ, exp(φᵀθ_σ)²), for `features [..., D]`:

    (a − μ) φ / σ²   and   ((a − μ)² / σ² − 1) φ
    """
    z = jnp.asarray((action - mean) / std)
    return (z / std)[..., None] * features, (z**2 - 1)[..., None] * features


@in_full_precision
def fisher_product(
    policy: Policy, params: Params, obs: Obs, weight: Scalar = 1.0
) -> Callable[[Params], Params]:
    """The map v ↦ Fv, for F = mean over `obs` of weight · E_a[ψψᵀ], without forming F.

    F is the Hessian of the KL divergence (Schulman et al. 2015, appendix C), so the distribution
    needs a `kl` method. The policy is run once, however many products are taken.
    """
    policy, weights = over_weights(policy, params)
    fixed, push = jax.linearize(lambda weights: policy(weights, obs), weights)
    pull = jax.linear_transpose(push, weights)
    _, curve = jax.linearize(jax.grad(lambda moved: jnp.mean(weight * fixed.kl(moved))), fixed)
    return lambda vector: pull(curve(push(vector)))[0]


@in_full_precision
def conjugate_gradient(
    product: Callable[[Params], Params], target: Params, iterations: int
) -> Params:
    """x with `product(x)` ≈ `target`, for a symmetric positive definite map (Hestenes and Stiefel).

    Its derivative is that of the iterations taken, not that of the exact solution.
    """
    tree = optax.tree
    first = tree.vdot(target, target)

    def unsettled(carry: Tree) -> jax.Array:
        return (carry[3] > _TOLERANCE**2 * first) & (carry[4] < iterations)

    def refine(carry: Tree) -> Tree:
        x, residual, direction, size, count = carry
        bent = product(direction)
        share = size / tree.vdot(direction, bent)
        x, residual = tree.add_scale(x, share, direction), tree.add_scale(residual, -share, bent)
        left = tree.vdot(residual, residual)
        return x, residual, tree.add_scale(residual, left / size, direction), left, count + 1

    start = tree.zeros_like(target), target, target, first, 0
    return while_loop(unsettled, refine, start, iterations)[0]
