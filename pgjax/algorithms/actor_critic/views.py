"""Three ways to credit errors δ to the steps before them (Sutton and Barto, chapter 12).

Actors and critics learn alike: an output f, which is log π or a prediction, moves along

    Σ_t I_t ∇f_t Σ_k (γλ)^k δ_{t+k}   (forward view)   =   Σ_t δ_t e_t   (backward view),

with the trace e_t = γλ e_{t−1} + I_t ∇f_t and the interest I_t either γ^t or 1.
The functions return the loss's gradient, which is minus that direction.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from pgjax.core.transition import Transition
from pgjax.experience.episodes import count_episodes, fold_over_valid, sum_over_valid, sums_ahead
from pgjax.ops.sums import solve_with_ridge

Output = Callable[[Any, Transition], jax.Array]


class Learner(NamedTuple):
    """An actor or a critic, as the views see it."""

    weights: Any
    output: Output
    decay: Any
    """γλ, or None for one-step learning without a trace."""
    discount: Any
    """γ, or None where the interest is 1."""

    def interest(self, step: Transition) -> Any:
        return 1.0 if self.discount is None else self.discount**step.time

    def gradient(self, step: Transition, errors: jax.Array) -> Any:
        """−Σ I δ ∇f over the steps."""
        scale = errors * self.interest(step)
        return jax.grad(lambda weights: -jnp.sum(scale * self.output(weights, step)))(self.weights)

    def empty_trace(self, count: int) -> Any:
        """Zero traces for `count` environments."""
        if self.decay is None:
            return None
        return jax.tree.map(lambda x: jnp.zeros((count, *x.shape), x.dtype), self.weights)


def forward_view(learner: Learner, errors: jax.Array, batch: Transition) -> Any:
    """The gradient for a mean episode of `batch`, given its `errors [T, N]`."""
    if learner.decay is not None:
        errors = sums_ahead(errors, learner.decay, batch)

    def block_gradient(block: tuple[Transition, jax.Array], valid: jax.Array) -> Any:
        return learner.gradient(block[0], jnp.where(valid, block[1], 0))

    total = sum_over_valid(block_gradient, (batch, errors), batch.valid)
    return jax.tree.map(lambda x: x / count_episodes(batch), total)


def backward_view(
    learner: Learner, trace: Any, errors: jax.Array, step: Transition
) -> tuple[Any, Any]:
    """The gradient for one step, as a mean over the `[N]` environments, and the next trace."""
    share = jnp.where(step.valid, errors, 0) / len(errors)
    if learner.decay is None:
        return learner.gradient(step, share), None

    def advance(trace: Any, step: Transition, share: jax.Array) -> tuple[Any, Any]:
        fresh, interest = jax.grad(learner.output)(learner.weights, step), learner.interest(step)
        trace = jax.tree.map(
            lambda e, x: jnp.where(step.valid, learner.decay * e + interest * x, e), trace, fresh
        )
        kept = jax.tree.map(lambda e: jnp.where(step.done, 0, e), trace)
        return jax.tree.map(lambda e: -share * e, trace), kept

    grads, trace = jax.vmap(advance)(trace, step, share)
    return jax.tree.map(lambda x: x.sum(0), grads), trace


def least_squares_system(learner: Learner, error: Output, batch: Transition) -> jax.Array:
    """LSTD(λ)'s `[A b]` (Boyan 2002), for an output and an `error` that are linear in the weights.

    A = mean of e_t (x_t − γx_{t+1})ᵀ and b = mean of e_t r_t, so that b − Aw = mean of δ_t e_t.
    """
    flat, unravel = ravel_pytree(learner.weights)
    zeros, decay = jnp.zeros_like(flat), 0.0 if learner.decay is None else learner.decay

    def linearize(step: Transition) -> tuple[jax.Array, jax.Array]:
        features = jax.grad(lambda w: learner.output(unravel(w), step))(zeros)
        reward, slope = jax.value_and_grad(lambda w: error(unravel(w), step))(zeros)
        return learner.interest(step) * features, jnp.append(-slope, reward)

    def carry_on(trace: jax.Array, now: Any) -> tuple[jax.Array, jax.Array]:
        features, done, valid = now
        longer = decay * trace + features
        return jnp.where(valid, jnp.where(done, 0, longer), trace), jnp.where(valid, longer, 0)

    def add_block(carry: Any, block: Transition, mask: jax.Array, _: jax.Array) -> Any:
        features, rows = jax.vmap(jax.vmap(linearize))(block)
        flags = block.done[..., None], mask[..., None]
        trace, traces = jax.lax.scan(carry_on, carry[0], (features, *flags))
        return trace, carry[1] + jnp.einsum("tni,tnj->ij", traces, rows)

    start = jnp.zeros((batch.valid.shape[1], flat.size), flat.dtype), empty_system(learner.weights)
    return fold_over_valid(add_block, start, batch, batch.valid)[1] / jnp.maximum(batch.count, 1)


def empty_system(weights: Any) -> jax.Array:
    """`[A b]` before any data: zeros `[D, D + 1]`."""
    flat = ravel_pytree(weights)[0]
    return jnp.zeros((flat.size, flat.size + 1), flat.dtype)


def solve_system(system: jax.Array, weights: Any, ridge: Any) -> Any:
    """(A + ridge · I)⁻¹ b or, with no ridge, the shortest solution; in the shape of `weights`."""
    matrix, target = system[:, :-1], system[:, -1]
    if ridge is None:
        return ravel_pytree(weights)[1](jnp.linalg.lstsq(matrix, target)[0])
    return ravel_pytree(weights)[1](solve_with_ridge(matrix, target, ridge))
