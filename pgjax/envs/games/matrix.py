"""Games in which both players choose once, without seeing the other's choice."""

from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.spaces import Box, Dict, Discrete
from pgjax.core.spec import MASK, Spec
from pgjax.core.trees import Obs, Tree
from pgjax.envs import tables
from pgjax.envs.games.rules import Game, Move


def check_payoffs(name: str, value: Tree) -> Tree:
    """A matrix of finite numbers."""
    array = tables.numbers(name, value)
    if array.ndim != 2 or not array.size:
        raise InputError(f"{name} must be numbers [rows, columns], not shape {array.shape}")
    return array


class MatrixGame(Game):
    """The first player picks a row, and the second a column. Each sees only which player it is."""

    payoffs: Annotated[np.ndarray, check_payoffs]
    """`[rows, columns]`: what the first player gains."""
    title: str = "matrix-game"
    """Its name."""

    @property
    def name(self) -> str:
        return self.title

    @property
    def spec(self) -> Spec:
        actions = max(self.payoffs.shape)
        seen = Dict({"player": Discrete(2), MASK: Box((actions,), dtype=bool)})
        return Spec(seen, Discrete(actions), 2)

    def begin(self, key: Key) -> jax.Array:
        return jnp.int32(-1)  # the row, once it has been picked

    def observe(self, position: jax.Array) -> Obs:
        player, shape = jnp.int32(position >= 0), jnp.array(self.payoffs.shape)
        return {"player": player, MASK: jnp.arange(max(self.payoffs.shape)) < shape[player]}

    def move(self, key: Key, position: jax.Array, action: jax.Array) -> Move:
        is_last = position >= 0
        reward = jnp.where(is_last, -jnp.asarray(self.payoffs)[position, action], 0)
        return Move(jnp.where(is_last, position, action), reward, is_last)
