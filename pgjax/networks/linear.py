"""Values that are linear in their weights, each read and changed at the cost of its active part."""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.core import checks
from pgjax.core.errors import InputError
from pgjax.core.spaces import Discrete
from pgjax.core.spec import Spec
from pgjax.core.transition import Transition
from pgjax.core.trees import Obs, Scalar
from pgjax.networks.features import (
    FeatureMap,
    TileCoding,
    action_feature_map,
    feature_count,
    feature_map,
    for_each,
)
from pgjax.ops.rows import row, snapshot, with_row

# Weights this many times larger than any return, and than they began, have run away.
_RUNAWAY = 1000.0


def _check_weights(name: str, value: Scalar) -> Scalar:
    is_listed = isinstance(value, list | tuple)
    return checks.finite(name, np.asarray(value, float) if is_listed else value)


InitialWeights = Annotated[Any, _check_weights]
"""One number, or one for each feature."""


class _Basis(Protocol):
    """Every method takes one observation. The outputs are one value, or one for each action."""

    def read(self, weights: jax.Array, obs: Obs) -> jax.Array:
        """The outputs at `obs`."""

    def add(self, weights: jax.Array, obs: Obs, amounts: jax.Array) -> jax.Array:
        """weights + Σ_i amounts_i ∇ output_i."""


class _Table(NamedTuple):
    """A row for each state."""

    spec: Spec

    def read(self, weights: jax.Array, obs: Obs) -> jax.Array:
        # A row of several values is summed or compared at once, which holds its read in place.
        return (row if weights.ndim > 1 else snapshot)(weights, self.spec.state_index(obs))

    def add(self, weights: jax.Array, obs: Obs, amounts: jax.Array) -> jax.Array:
        return _added(weights, self.spec.state_index(obs), amounts)


def _added(weights: jax.Array, index: jax.Array, amounts: jax.Array) -> jax.Array:
    return with_row(weights, index, row(weights, index) + amounts)


class _Tiles(NamedTuple):
    """The sum of the active tiles' rows."""

    coding: TileCoding

    def read(self, weights: jax.Array, obs: Obs) -> jax.Array:
        return weights[self.coding.active(obs)].sum(0)

    def add(self, weights: jax.Array, obs: Obs, amounts: jax.Array) -> jax.Array:
        # Row by row, because a scatter to many places would not fit in one CPU kernel.
        active = self.coding.active(obs)
        return jax.lax.scan(lambda w, index: (_added(w, index, amounts), None), weights, active)[0]


class _Dense(NamedTuple):
    """φ(s)ᵀW, with `features` giving φ `[D]` and weights `[D, *outputs]`."""

    features: FeatureMap

    def read(self, weights: jax.Array, obs: Obs) -> jax.Array:
        return (weights.T * self.features(obs)).sum(-1)

    def add(self, weights: jax.Array, obs: Obs, amounts: jax.Array) -> jax.Array:
        return weights + (amounts[..., None] * self.features(obs)).T


class _Shared(NamedTuple):
    """θᵀφ(s, a), with `features` giving φ(s, ·) `[A, D]` and weights `[D]`."""

    features: FeatureMap

    def read(self, weights: jax.Array, obs: Obs) -> jax.Array:
        return (self.features(obs) * weights).sum(-1)

    def add(self, weights: jax.Array, obs: Obs, amounts: jax.Array) -> jax.Array:
        return weights + (amounts[:, None] * self.features(obs)).sum(0)


class LinearValues(NamedTuple):
    """V(s), or Q(s, ·) if `per_action`, from a table or from features."""

    spec: Spec
    per_action: bool
    shape: tuple[int, ...]
    """The shape of the weights."""
    basis: _Basis

    @classmethod
    def table(cls, spec: Spec, per_action: bool) -> "LinearValues":
        """A weight for each state, `[S]`, or for each state and action, `[S, A]`."""
        outputs = (spec.num_actions,) if per_action else ()
        return cls(spec, per_action, (spec.num_states, *outputs), _Table(spec))

    @classmethod
    def of_features(
        cls,
        spec: Spec,
        per_action: bool,
        features: FeatureMap | None,
        bias: bool,
        action_features: Callable[[Obs, jax.Array], jax.Array] | None = None,
    ) -> "LinearValues":
        """Weights for φ(s), with a column for each action, or one vector for φ(s, a)."""
        space = spec.observation
        if action_features is not None:
            if features is not None:
                raise InputError(
                    "action_features takes the place of features; set only one of them"
                )
            each = action_feature_map(spec, action_features)
            return cls(spec, per_action, (feature_count(each, space),), _Shared(each))
        if features is None and isinstance(space, Discrete):
            return cls.table(spec, per_action)
        flat = feature_map(space, features, bias)
        shape = feature_count(flat, space), *((spec.num_actions,) if per_action else ())
        basis = _Tiles(features.within(space)) if isinstance(features, TileCoding) else _Dense(flat)
        return cls(spec, per_action, shape, basis)

    def init(self, value: Scalar) -> jax.Array:
        """The weights, from one number, one for each feature, or all of them."""
        if (given := jnp.shape(value)) not in ((), self.shape[:1], self.shape):
            raise InputError(f"initial_value has shape {given}, but the weights have {self.shape}")
        return jnp.broadcast_to(jnp.asarray(value, jnp.float32).T, self.shape[::-1]).T

    def __call__(self, weights: jax.Array, obs: Obs) -> jax.Array:
        """V `[...]` or Q `[..., A]`, which is −inf for barred actions."""
        values = for_each(lambda x: self.basis.read(weights, x), obs, self.spec.observation)
        return self.spec.masked(values, obs) if self.per_action else values

    def add(self, weights: jax.Array, step: Transition, amount: Scalar) -> jax.Array:
        """weights + amount · ∇, where ∇ is the gradient of one step's V(s) or Q(s, a)."""
        amounts = jnp.asarray(amount)
        if self.per_action:
            taken = self.spec.choices.index(step.action) == jnp.arange(self.spec.num_actions)
            amounts = jnp.where(taken, amounts, 0)
        return self.basis.add(weights, step.obs, amounts)

    def gradient(self, step: Transition) -> jax.Array:
        """That ∇, in the shape of the weights."""
        return self.add(jnp.zeros(self.shape, jnp.float32), step, jnp.float32(1))

    def ran_away(
        self, weights: jax.Array, first: Scalar, largest_reward: jax.Array, gamma: Scalar
    ) -> jax.Array:
        """Whether a weight is 1000 times both any possible return and the `first` weights."""
        horizon = jnp.where(gamma < 1, 1 / jnp.subtract(1, gamma), self.spec.max_steps)
        scale = largest_reward * horizon + jnp.abs(jnp.asarray(first)).max()
        return jnp.abs(weights).max() > _RUNAWAY * jnp.maximum(scale, 1)
