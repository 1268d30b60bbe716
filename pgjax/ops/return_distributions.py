"""Distributions of the return: backing them up, pooling them, and their losses."""

import functools
from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike

from pgjax._cpu.layers import summed
from pgjax.core.trees import Scalar
from pgjax.ops.losses import held
from pgjax.ops.returns import td_target

# A Huber loss this narrow is the absolute error, to rounding.
_LEAST_KAPPA = 1e-6


class Returns(struct.PyTreeNode):
    """A return that takes `values [..., N]` with `probs [..., N]`.

    >>> coin = pg.ops.Returns.alike(jnp.array([0.0, 4.0]))
    >>> coin.backup(reward=1.0, terminated=False, gamma=0.5).values.tolist()
    [1.0, 3.0]
    """

    values: jax.Array
    probs: jax.Array

    @classmethod
    def alike(cls, values: jax.Array) -> Self:
        """Equally likely values."""
        return cls(values, jnp.full_like(values, 1 / values.shape[-1]))

    @property
    def mean(self) -> jax.Array:
        """`[...]`."""
        return (self.values * self.probs).sum(-1)

    def backup(
        self, reward: ArrayLike, terminated: ArrayLike, gamma: ArrayLike, bonus: ArrayLike = 0.0
    ) -> Self:
        """r + γ (Z + bonus), or r where the episode terminated. Each argument is `[...]`."""
        reward, terminated, gamma, bonus = (
            jnp.asarray(x)[..., None] for x in (reward, terminated, gamma, bonus)
        )
        return self.replace(
            values=td_target(reward, self.values + bonus, terminated, gamma, hold=False)
        )

    def pooled(self) -> Self:
        """Of returns `[M, ...]`, that of an alternative drawn uniformly."""
        last = jax.tree.map(lambda x: jnp.moveaxis(x, 0, -2), self)
        return last.averaged(jnp.full(last.values.shape[:-1], 1 / len(self.values), jnp.float32))

    def lowest(self) -> Self:
        """Of returns `[M, ...]`, the one with the lowest mean at each place."""

        def lower(one: Self, other: Self) -> Self:
            is_lower = (one.mean <= other.mean)[..., None]
            return jax.tree.map(lambda x, y: jnp.where(is_lower, x, y), one, other)

        return functools.reduce(lower, map(type(self), self.values, self.probs, strict=True))

    def averaged(self, chances: jax.Array) -> Self:
        """Of returns `[..., M, N]`, the one of an alternative drawn with `chances [..., M]`."""
        parts = self.values, self.probs * chances[..., None]
        return type(self)(*(x.reshape(*chances.shape[:-1], -1) for x in parts))

    def without_top(self, count: int) -> Self:
        """The return without its `count` largest values (Kuznetsov et al. 2020)."""
        # On a CPU, comparing all pairs is 7x as fast as XLA's sort at 50 values, 1.5x at 125.
        places = jnp.arange(self.values.shape[-1])

        def is_above(value: jax.Array, place: jax.Array) -> jax.Array:
            return jnp.float32(jnp.where(place > places, value >= self.values, value > self.values))

        above = summed(is_above, self.values, places)
        probs = jnp.where(above >= count, self.probs, 0)
        return self.replace(probs=probs / probs.sum(-1, keepdims=True))


def categorical_projection(returns: Returns, low: Scalar, high: Scalar, atoms: int) -> jax.Array:
    """Probabilities `[..., atoms]` on even steps from `low` to `high` (Bellemare et al. 2017).

    Each value is shared between its two neighbours, which keeps the mean unless it lies outside.
    """

    def project(place: jax.Array, probs: jax.Array) -> jax.Array:
        below = jnp.minimum(place.astype(jnp.int32), atoms - 2)
        upper = probs * (place - below)
        return jnp.zeros(atoms, probs.dtype).at[below].add(probs - upper).at[below + 1].add(upper)

    place = jnp.clip((returns.values - low) / (high - low), 0, 1) * (atoms - 1)
    return jnp.vectorize(project, signature="(n),(n)->(k)")(place, returns.probs)


def hl_gauss(
    target: jax.Array, low: Scalar, high: Scalar, atoms: int, smoothing: Scalar
) -> jax.Array:
    """The mass `[..., atoms]` of N(target, σ²) in a bin about each atom (Imani and White 2018).

    σ is `smoothing` times the bins' width. What falls outside them all is shared out among them.
    """
    place = jnp.clip((target - low) / (high - low), 0, 1) * (atoms - 1)
    edges = jnp.arange(atoms + 1, dtype=place.dtype) - 0.5
    below = jax.lax.erf((edges - place[..., None]) / (smoothing * 2**0.5))
    return jnp.diff(below) / (below[..., -1:] - below[..., :1])


def cross_entropy_loss(logits: jax.Array, target: jax.Array) -> jax.Array:
    """−Σ p log softmax(logits) over the last axis, with the probabilities p held constant."""
    return -(held(target, logits) * jax.nn.log_softmax(logits)).sum(-1)


def quantile_loss(
    quantiles: jax.Array, fractions: jax.Array, target: Returns, kappa: Scalar = 1.0
) -> jax.Array:
    """Σ_i E |τ_i − 1(u < 0)| huber_κ(u) / κ, with u = Z − θ_i (Dabney et al. 2018).

    The `quantiles [..., N]` θ belong to `fractions [N]` τ. The target Z is held constant. Only at
    κ = 0 is the loss least at Z's quantiles; a larger κ draws them towards its mean.
    """
    kappa = jnp.maximum(kappa, _LEAST_KAPPA)
    fixed, target = held((quantiles, target), quantiles)

    def loss_and_pull(value: jax.Array, prob: jax.Array) -> tuple[jax.Array, jax.Array]:
        error = value - fixed
        slope = jnp.clip(error * (1 / kappa), -1, 1)
        pull = prob * jnp.where(error < 0, 1 - fractions, fractions) * slope
        return pull * (error - kappa / 2 * slope), pull

    # The gradient is written out, as the second term, so that no pair of values is stored.
    loss, pull = summed(loss_and_pull, target.values, target.probs)
    return (loss - pull * (quantiles - fixed)).sum(-1)
