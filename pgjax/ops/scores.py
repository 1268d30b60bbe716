"""Score functions ψ = ∇log π(a|s), and products with the Fisher matrix E[ψψᵀ].

A policy is any function `policy(params, obs)` that returns a distribution. An algorithm's
`policy` is one, with a train state as `params`; derivatives are then for the actor's parameters.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from pgjax.core.state import TrainState

Policy = Callable[[Any, Any], Any]


def over_weights(policy: Policy, params: Any) -> tuple[Policy, Any]:
    """The policy as a function of only the weights θ to differentiate, and those weights."""
    if not isinstance(params, TrainState):
        return policy, params
    held = params.params
    if isinstance(held, dict) and "actor" in held:
        return lambda w, obs: policy(params.replace(params=held | {"actor": w}), obs), held["actor"]
    return lambda w, obs: policy(params.replace(params=w), obs), held


def score(policy: Policy, params: Any, obs: Any, action: Any) -> Any:
    """ψ by automatic differentiation. Each leaf has the batch's axes, then its own."""
    policy, weights = over_weights(policy, params)
    obs, action = jnp.asarray(obs), jnp.asarray(action)
    one = jax.grad(lambda weights, obs, action: policy(weights, obs).log_prob(action))
    for _ in jax.eval_shape(lambda: policy(weights, obs).log_prob(action)).shape:
        one = jax.vmap(one, (None, 0, 0))
    return one(weights, obs, action)


def softmax_score(weights: jax.Array, features: jax.Array, action: Any) -> jax.Array:
    """φ(s, a) − Σ_b π(b|s) φ(s, b), for π ∝ exp(θᵀφ) and `features [..., A, D]`."""
    probs = jax.nn.softmax(features @ weights)
    return jnp.einsum("...a,...ad->...d", jax.nn.one_hot(action, probs.shape[-1]) - probs, features)


def gaussian_score(
    mean: Any, std: Any, features: jax.Array, action: Any
) -> tuple[jax.Array, jax.Array]:
    """The scores of θ_μ and θ_σ in N(φᵀθ_μ, exp(φᵀθ_σ)²), for `features [..., D]`:

    (a − μ) φ / σ²   and   ((a − μ)² / σ² − 1) φ
    """
    z = jnp.asarray((action - mean) / std)
    return (z / std)[..., None] * features, (z**2 - 1)[..., None] * features


def fisher_product(
    policy: Policy, params: Any, obs: Any, weight: Any = 1.0
) -> Callable[[Any], Any]:
    """The map v ↦ Fv, for F = mean over `obs` of weight · E_a[ψψᵀ], without forming F.

    F is the Hessian of the KL divergence (Schulman et al. 2015, appendix C), so the distribution
    needs a `kl` method. The policy is run once, however many products are taken.
    """
    policy, weights = over_weights(policy, params)
    fixed, push = jax.linearize(lambda weights: policy(weights, obs), weights)
    pull = jax.linear_transpose(push, weights)
    _, curve = jax.linearize(jax.grad(lambda moved: jnp.mean(weight * fixed.kl(moved))), fixed)
    return lambda vector: pull(curve(push(vector)))[0]
