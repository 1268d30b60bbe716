"""Eligibility traces, and least squares over them (Sutton and Barto, chapter 12; Boyan 2002).

`trace` and the gradient `x` have the weights' shape, and `decay` is γλ. The step size α is inside
the trace, so it may differ from state to state; a TD error δ then adds δ · trace to the weights.
"""

from typing import Annotated, Self

import jax
import jax.numpy as jnp
from flax import struct

from pgjax.core import checks
from pgjax.core.precision import in_full_precision
from pgjax.core.transition import Transition
from pgjax.core.trees import Scalar, leading
from pgjax.ops.rows import row, with_row
from pgjax.ops.sums import solve_with_ridge


def accumulating_trace(trace: jax.Array, x: jax.Array, decay: Scalar, rate: Scalar) -> jax.Array:
    """z ← γλ z + α x."""
    return decay * trace + rate * x


def replacing_trace(trace: jax.Array, x: jax.Array, decay: Scalar, rate: Scalar) -> jax.Array:
    """z ← α x where x is active, and γλ z elsewhere. It is meant for features that are 0 or 1."""
    return jnp.where(x != 0, rate * x, decay * trace)


def dutch_trace(trace: jax.Array, x: jax.Array, decay: Scalar, rate: Scalar) -> jax.Array:
    """z ← γλ z + α (1 − γλ zᵀx) x."""
    return decay * trace + rate * (1 - decay * (trace * x).sum()) * x


def true_online_change(
    trace: jax.Array, x: jax.Array, error: jax.Array, drift: jax.Array, rate: Scalar
) -> jax.Array:
    """Δw = (δ + d) z − α d x, for a dutch trace (van Seijen et al. 2016).

    The drift d is how far the previous update moved this state's value.
    """
    return (error + drift) * trace - rate * drift * x


_TRACES = {
    "accumulating": accumulating_trace,
    "replacing": replacing_trace,
    "true-online": dutch_trace,
}

TraceKind = Annotated[str, checks.one_of(*_TRACES)]
"""One of "accumulating", "replacing" and "true-online"."""


def carried_trace(old: jax.Array, new: jax.Array, done: jax.Array, valid: jax.Array) -> jax.Array:
    """The trace that the next step meets: `new`, zero after an ending, and `old` past padding."""
    return jnp.where(leading(valid, old), jnp.where(leading(done, old), 0, new), old)


def traces_for[T](traces: T, batch: Transition) -> T:
    """The running episodes' `traces [envs, ...]` or, for a batch of another width, zeros."""
    width = batch.reward.shape[1]
    return jax.tree.map(
        lambda x: x if len(x) == width else jnp.zeros((width, *x.shape[1:]), x.dtype), traces
    )


def traces_after[T](before: T, after: T) -> T:
    """What to keep of `traces_for`: the running episodes' traces wait out another batch."""
    return jax.tree.map(lambda old, new: new if old.shape == new.shape else old, before, after)


class Traces(struct.PyTreeNode):
    """Each environment's trace, for values that are linear in their weights."""

    eligibility: jax.Array
    """z, as `[envs, *weights]`."""
    old_value: jax.Array
    """The present state's value before the last update, `[envs]`."""

    @classmethod
    def empty(cls, weights: jax.Array, num_envs: int) -> Self:
        """The traces at the start of an episode."""
        zeros = jnp.zeros((num_envs, *weights.shape), jnp.float32)
        return cls(zeros, jnp.zeros(num_envs, jnp.float32))

    def follow(
        self,
        kind: str,
        env: jax.Array,
        x: jax.Array,
        *,
        decay: Scalar,
        rate: Scalar,
        error: jax.Array,
        values: tuple[jax.Array, jax.Array],
        done: jax.Array,
        ratio: Scalar = 1.0,
    ) -> tuple[Self, jax.Array]:
        """The traces after one step of environment `env`, and the change of the weights.

        z ← ρ (γλ z + α x) and Δw = δ z, or the forms of another `kind`. `values` are those of the
        step and of its successor.
        """
        trace = ratio * _TRACES[kind](row(self.eligibility, env), x, decay, rate)
        change = error * trace
        if kind == "true-online":
            drift = values[0] - row(self.old_value, env)
            change = true_online_change(trace, x, error, drift, rate)
        trace, later = (jnp.where(done, 0, part) for part in (trace, values[1]))
        kept = with_row(self.eligibility, env, trace), with_row(self.old_value, env, later)
        return type(self)(*kept), change


def lstd_system(
    trace: jax.Array,
    x: jax.Array,
    differences: jax.Array,
    steps: Transition,
    decay: Scalar,
    ratio: Scalar = 1.0,
) -> tuple[jax.Array, jax.Array]:
    """LSTD(λ)'s sums over `steps [T, N]`, as `[A b]` of shape `[D, D + 1]`, and the next trace.

        z ← ρ (γλ z + x),   A = Σ z dᵀ,   b = Σ z r

    `trace` is `[N, D]`. `x` and the `differences` d = φ − γφ′ are `[T, N, D]`.
    """
    steps = steps.with_valid()

    def extend(trace: jax.Array, now: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        x, ratio, done, valid = now
        longer = ratio[:, None] * accumulating_trace(trace, x, decay, 1.0)
        return carried_trace(trace, longer, done, valid), jnp.where(valid[:, None], longer, 0)

    ratios = jnp.broadcast_to(jnp.asarray(ratio, x.dtype), steps.reward.shape)
    trace, traces = jax.lax.scan(extend, trace, (x, ratios, steps.done, steps.valid))
    rows = jnp.concatenate([differences, steps.reward[..., None]], -1)
    return jnp.einsum("tni,tnj->ij", traces, rows, precision="highest"), trace


@in_full_precision
def lstd_weights(system: jax.Array, ridge: Scalar | None) -> jax.Array:
    """w = (A + ridge · I)⁻¹ b for `system` = `[A b]` or, with no ridge, the shortest solution."""
    matrix, target = system[:, :-1], system[:, -1]
    if ridge is None:
        return jnp.linalg.lstsq(matrix, target)[0]
    return solve_with_ridge(matrix, target, ridge)
