"""What an algorithm may know about an environment: its spaces, its mask and its time limit."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.core import checks
from pgjax.core.errors import InputError
from pgjax.core.spaces import (
    Box,
    Dict,
    Discrete,
    Leaf,
    MultiDiscrete,
    Space,
    batch_shape,
    cast,
    map_leaves,
    tree_of,
)
from pgjax.core.text import constructible
from pgjax.core.trees import Obs, Tree

MASK = "action_mask"

_MOST_COMBINATIONS = 2**20


@constructible
@dataclass(frozen=True)
class Spec:
    """An environment's spaces, and the most steps that an episode can take.

    An observation's entry `action_mask` is nonzero for the actions that may be taken. For
    `Discrete(n)` its shape is `(n,)`. For `MultiDiscrete(sizes)` it is either `sizes`, with an
    element for each combination, or `(sum(sizes),)`, with each choice's options side by side.

    >>> seen = pg.Dict({"cell": pg.Discrete(9), "action_mask": pg.Box((3,), dtype=bool)})
    >>> spec = pg.Spec(seen, pg.Discrete(3), max_steps=100)
    >>> spec.masked(jnp.ones(3), {"cell": 4, "action_mask": jnp.array([1, 0, 1])}).tolist()
    [1.0, -inf, 1.0]
    """

    observation: Space
    action: Leaf
    max_steps: int

    def __post_init__(self) -> None:
        if not isinstance(self.observation, Space):
            raise InputError(
                "the observation space must be pg.Discrete, pg.MultiDiscrete, pg.Box or pg.Dict, "
                f"not {self.observation!r}"
            )
        if not isinstance(self.action, Leaf):
            raise InputError(
                f"the action space must be pg.Discrete, pg.MultiDiscrete or pg.Box, "
                f"not {self.action!r}"
            )
        if isinstance(self.action, Box) and self.action.dtype != np.float32:
            raise InputError(
                f"a Box of actions holds float32, not {self.action.dtype}; for whole numbers use "
                "pg.MultiDiscrete"
            )
        object.__setattr__(self, "max_steps", checks.size("max_steps", self.max_steps))
        if self.has_mask:
            self._check_mask()

    def _check_mask(self) -> None:
        if isinstance(self.action, Box):
            raise InputError(f"{MASK} needs discrete actions, not {self.action}; rename the entry")
        sizes = self.action.sizes if isinstance(self.action, MultiDiscrete) else (self.action.n,)
        shapes = list(dict.fromkeys([sizes, (sum(sizes),)]))
        if not isinstance(self._mask, Box) or self._mask.shape not in shapes:
            raise InputError(
                f"{MASK} is {self._mask}, but {self.action} needs a Box of shape "
                + ", for its combinations, or ".join(map(str, shapes))
                + ", for each choice's options side by side" * (len(shapes) > 1)
            )

    @property
    def _mask(self) -> Space | None:
        return (
            dict(self.observation.spaces).get(MASK) if isinstance(self.observation, Dict) else None
        )

    @property
    def has_mask(self) -> bool:
        """Whether observations have the entry `action_mask`."""
        return self._mask is not None

    @property
    def mask_shape(self) -> tuple[int, ...]:
        """The shape of the mask, or () without one."""
        return getattr(self._mask, "shape", ())

    @property
    def masks_each_choice(self) -> bool:
        """Whether the mask lists the options of several choices, and not their combinations."""
        return isinstance(self.action, MultiDiscrete) and self.mask_shape not in (
            (),
            self.action.sizes,
        )

    @property
    def choices(self) -> Discrete | MultiDiscrete:
        """The action space, which must be discrete."""
        if isinstance(self.action, Box):
            raise InputError(f"this needs discrete actions, not {self.action}")
        return self.action

    @property
    def box(self) -> Box:
        """The action space, which must be continuous."""
        if not isinstance(self.action, Box):
            raise InputError(f"this needs continuous actions, not {self.action}")
        return self.action

    @property
    def num_actions(self) -> int:
        """The number of discrete actions, or of their combinations."""
        if isinstance(self.action, MultiDiscrete) and self.action.n > _MOST_COMBINATIONS:
            raise InputError(
                f"{self.action} has too many combinations to list, as the limit is "
                f"{_MOST_COMBINATIONS:,}; use a policy-gradient method, which takes each apart"
            )
        return self.choices.n

    def example_observation(self) -> Obs:
        """The shapes and dtypes of one observation, for `jax.eval_shape`."""
        return map_leaves(
            lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), self.observation
        )

    def unmasked(self, tree: Tree) -> Tree:
        """An observation, or a pytree of the same structure, without its mask."""
        return {name: x for name, x in tree.items() if name != MASK} if self.has_mask else tree

    @property
    def is_tabular(self) -> bool:
        """Whether observations, apart from the mask, are discrete throughout."""
        return not any(isinstance(part, Box) for part in self._seen)

    @property
    def _seen(self) -> list[Tree]:
        return jax.tree.leaves(self.unmasked(tree_of(self.observation)))

    @property
    def num_states(self) -> int:
        """The number of discrete observations, or of their entries' combinations."""
        if not self.is_tabular:
            raise InputError(f"this needs discrete observations, not {self.observation}")
        return checks.size("the number of states", math.prod(part.n for part in self._seen))

    def state_index(self, obs: Obs) -> jax.Array:
        """The number `[...]` of a discrete observation, below `num_states`."""
        if isinstance(self.observation, Discrete):
            return obs
        index = jnp.zeros(batch_shape("obs", obs, self.observation), np.int32)
        for part, value in zip(self._seen, jax.tree.leaves(self.unmasked(obs)), strict=True):
            index = index * part.n + part.index(value)
        return index

    def observation_at(self, index: jax.Array, mask: jax.Array | None = None) -> Obs:
        """The observation of this number, with this mask if it has one."""
        if isinstance(self.observation, Discrete):
            return index
        values: list[jax.Array] = []
        for part in reversed(self._seen):
            values.insert(0, part.member(index % part.n))
            index //= part.n
        obs = jax.tree.unflatten(
            jax.tree.structure(self.unmasked(tree_of(self.observation))), values
        )
        return cast("obs", obs | {MASK: mask} if self.has_mask else obs, self.observation)

    def allowed_options(self, obs: Obs) -> list[jax.Array]:
        """The mask as flags `[..., size]`: one array for each choice, or one for all combinations.

        One that allows nothing, as in padding or after a termination, allows everything.
        """
        return [part | ~part.any(-1, keepdims=True) for part in self._flags(obs)]

    def _flags(self, obs: Obs) -> list[jax.Array]:
        flags, action = jnp.asarray(obs[MASK]) != 0, self.choices
        if isinstance(action, MultiDiscrete) and self.masks_each_choice:
            return action.split(flags)
        return [flags.reshape(*flags.shape[: -len(self.mask_shape)], action.n)]

    def allowed(self, obs: Obs) -> jax.Array:
        """Which actions, or combinations, the mask allows: `[..., num_actions]`."""
        return combined(jnp.logical_and, self.allowed_options(obs))

    def masked(self, values: jax.Array, obs: Obs) -> jax.Array:
        """`values [..., num_actions]` with −inf for the actions that the mask bars, if any."""
        return jnp.where(self.allowed(obs), values, -jnp.inf) if self.has_mask else values

    def permits(self, obs: Obs, action: jax.Array) -> jax.Array:
        """Whether the mask allows each action `[...]`."""
        taken = (
            jnp.unstack(action, axis=-1) if self.masks_each_choice else [self.choices.index(action)]
        )
        found = (
            (flags & (index[..., None] == jnp.arange(flags.shape[-1]))).any(-1)
            for flags, index in zip(self._flags(obs), taken, strict=True)
        )
        return functools.reduce(jnp.logical_and, found)


def combined(
    join: Callable[[jax.Array, jax.Array], jax.Array], parts: list[jax.Array]
) -> jax.Array:
    """`join` of an element from each of `parts [..., size]`, for every combination in order."""

    def extended(left: jax.Array, right: jax.Array) -> jax.Array:
        return join(left[..., :, None], right[..., None, :]).reshape(*left.shape[:-1], -1)

    return functools.reduce(extended, parts)
