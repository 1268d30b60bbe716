"""Features of one observation, for `Linear` networks and the linear learners."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.core import checks
from pgjax.core.errors import InputError
from pgjax.core.spaces import Box, Space, as_rows, batch_shape, tree_of, zeros
from pgjax.core.spec import Spec
from pgjax.core.text import constructible
from pgjax.core.trees import Obs
from pgjax.networks.torsos import as_vectors

_MAX_FEATURES = 10**7


class BoxFeatures:
    """Features over the box from `low` to `high`; observations outside it are clipped.

    Each bound is a number, or one for each element. Algorithms take bounds that are left out
    from the observation space; `within` does the same for other uses.
    """

    low: Any
    high: Any

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name not in ("low", "high"):
                object.__setattr__(self, name, checks.size(name, value))
            elif value is not None:
                bound = tuple(checks.real(name, x) for x in np.ravel(value).tolist())
                object.__setattr__(self, name, bound)

    def within(self, space: Space) -> Self:
        """A copy whose missing bounds are those of `space`."""
        if not isinstance(space, Box):
            raise InputError(f"{type(self).__name__} needs observations from one Box, not {space}")
        missing = {k: getattr(space, k) for k in ("low", "high") if getattr(self, k) is None}
        return dataclasses.replace(self, **missing)  # type: ignore[type-var]

    def _scaled(self, obs: jax.Array) -> jax.Array:
        """The flattened observation, mapped into [0, 1]."""
        obs, name = jnp.ravel(obs), type(self).__name__
        if self.low is None or self.high is None:
            raise InputError(f"{name} needs low and high, or .within(env.spec.observation)")
        if not {len(self.low), len(self.high)} <= {1, len(obs)}:
            raise InputError(f"{name} needs one bound, or one for each of {len(obs)} elements")
        low, high = (np.resize(np.float32(x), len(obs)) for x in (self.low, self.high))
        if (wrong := ~(np.isfinite(low) & np.isfinite(high) & (low < high))).any():
            index = wrong.argmax()
            raise InputError(
                f"{name} needs a finite range, but element {index} runs from {low[index]} to "
                f"{high[index]}; give it low and high"
            )
        if (count := self.count(len(obs))) > _MAX_FEATURES:
            raise InputError(
                f"{name} would make 10^{math.log10(count):.0f} features of {len(obs)} elements, "
                f"and the limit is {_MAX_FEATURES:,}; make it coarser"
            )
        return jnp.clip((obs - low) / (high - low), 0, 1)

    def count(self, elements: int) -> int:
        """The number of features for an observation of this size."""
        raise NotImplementedError

    def __call__(self, obs: jax.Array) -> jax.Array:
        """φ, `[count]`."""
        raise NotImplementedError


@constructible
@dataclasses.dataclass(frozen=True)
class TileCoding(BoxFeatures):
    """One active tile in each of `tilings` grids (Sutton and Barto, section 9.5.4).

    A tile spans 1 / `tiles` of each range. Grid i is shifted by i · (1, 3, 5, …) / `tilings` of a
    tile. Nothing is hashed. A step size of α / `tilings` moves a value by the share α.
    """

    tiles: int = 8
    """The tiles along each element's range."""
    tilings: int = 8
    """The number of grids."""
    low: Any = None
    """The lower bounds; by default the observation space's."""
    high: Any = None
    """The upper bounds; by default the observation space's."""

    def count(self, elements: int) -> int:
        return self.tilings * (self.tiles + 1) ** elements

    def active(self, obs: jax.Array) -> jax.Array:
        """The indices `[tilings]` of the features that are 1."""
        x = self._scaled(obs)
        grids, axes, side = np.arange(self.tilings), np.arange(len(x)), self.tiles + 1
        shifts = np.outer(grids, 2 * axes + 1) % self.tilings / self.tilings
        cells = (x * self.tiles + shifts.astype(np.float32)).astype(np.int32)
        return (cells * side**axes).sum(-1) + grids * side ** len(x)

    def __call__(self, obs: jax.Array) -> jax.Array:
        active = self.active(obs)
        index = jnp.arange(self.count(jnp.size(obs))).reshape(self.tilings, -1)
        return (index == active[:, None]).astype(np.float32).ravel()


@constructible
@dataclasses.dataclass(frozen=True)
class Fourier(BoxFeatures):
    """cos(π cᵀx) for every c in {0 … order}ⁿ, with x in [0, 1]ⁿ (Konidaris et al. 2011)."""

    order: int = 3
    """The highest frequency."""
    low: Any = None
    """The lower bounds; by default the observation space's."""
    high: Any = None
    """The upper bounds; by default the observation space's."""

    def count(self, elements: int) -> int:
        return (self.order + 1) ** elements

    def __call__(self, obs: jax.Array) -> jax.Array:
        x = self._scaled(obs)
        frequencies = np.indices((self.order + 1,) * len(x), np.float32).reshape(len(x), -1)
        return jnp.cos(np.pi * (x[:, None] * frequencies).sum(0))


FeatureMap = Callable[[Obs], jax.Array]


def feature_map(space: Space, features: FeatureMap | None, bias: bool) -> FeatureMap:
    """The function from one observation to φ `[D]`.

    Without `features`, φ is the flattened observation with its discrete parts one-hot. If it has
    any other part and `bias` is set, a constant 1 follows.
    """
    if isinstance(features, BoxFeatures) and None in (features.low, features.high):
        features = features.within(space)
    is_continuous = any(isinstance(part, Box) for part in jax.tree.leaves(tree_of(space)))

    def flat(obs: Obs) -> jax.Array:
        if features is not None:
            return jnp.asarray(features(obs), jnp.float32).ravel()
        (x,) = as_vectors(jax.tree.map(lambda part: part[None], space.encode(obs)))
        return jnp.append(x, jnp.float32(1)) if bias and is_continuous else x

    return flat


def action_feature_map(spec: Spec, features: Callable[[Obs, jax.Array], jax.Array]) -> FeatureMap:
    """The function from one observation to φ(s, a) for every action, as `[A, D]`."""

    def each(obs: Obs) -> jax.Array:
        actions = spec.choices.member(jnp.arange(spec.num_actions, dtype=np.int32))
        found = jax.vmap(features, (None, 0))(obs, actions)
        return jnp.asarray(found, jnp.float32).reshape(spec.num_actions, -1)

    return each


def feature_count(features: FeatureMap, space: Space) -> int:
    """The length of φ."""
    return jax.eval_shape(lambda: features(zeros(space))).shape[-1]


def for_each(function: Callable[[Obs], jax.Array], obs: Obs, space: Space) -> jax.Array:
    """`function` of one observation, applied to any batch of them."""
    batch, rows = batch_shape("obs", obs, space), as_rows(obs, space)
    if math.prod(batch) == 1:  # a slice is cheaper than the gather that `vmap` would make of it
        out = function(jax.tree.map(lambda x: x[0], rows))[None]
    else:
        out = jax.vmap(function)(rows)
    return out.reshape(*batch, *out.shape[1:])
