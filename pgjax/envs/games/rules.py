"""`Game`: the rules of a zero-sum game between two players who take turns."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from pgjax.core.config import Config
from pgjax.core.env import Env, Step, strong
from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.spaces import cast
from pgjax.core.spec import Spec
from pgjax.core.trees import Obs, Tree, select

SIGN = "sign"
"""The entry of a move's `info` that is 1 if the same player moves next, and otherwise −1."""


class Move(NamedTuple):
    """What a move leads to."""

    position: Tree
    """The next position."""
    reward: jax.Array
    """What the player who moved gains, and the other one loses."""
    over: jax.Array
    """Whether the game has ended."""
    again: jax.Array | bool = False
    """Whether the same player moves next."""


class Game(Config):
    """The rules of a game. `pg.make(game, opponent=...)` turns them into an environment."""

    perfect_information: ClassVar[bool] = False
    """Whether the player to move may know all of a position. Searching and solving need that."""

    @property
    def name(self) -> str:
        """The name that presets and results use."""
        return type(self).__name__

    @property
    def spec(self) -> Spec:
        """The spaces. The game ends as it stands after `max_steps` moves of both players."""
        raise NotImplementedError

    def begin(self, key: Key) -> Tree:
        """The first position."""
        raise NotImplementedError

    def observe(self, position: Tree) -> Obs:
        """What the player to move sees, with the legal moves as `action_mask`."""
        raise NotImplementedError

    def move(self, key: Key, position: Tree, action: jax.Array) -> Move:
        """Make a legal move."""
        raise NotImplementedError

    def picture(self, position: Tree) -> np.ndarray | None:
        """The position as `[height, width, 3]` bytes, for `watch`."""
        return None

    def parameters(self) -> dict[str, Any]:
        """The values that `pg.make` and a grid can change."""
        return self.fields()


class Board(struct.PyTreeNode):
    """A game in progress."""

    position: Tree
    moves: jax.Array
    """The moves made by both players."""
    player: jax.Array
    """Who moves next: 0 for the one who began, or 1."""
    over: jax.Array

    @property
    def sign(self) -> jax.Array:
        """1 if the first player moves next, and otherwise −1."""
        return (1 - 2 * self.player).astype(np.float32)


def first_board(game: Game, key: Key) -> Board:
    """A new game."""
    return Board(strong(game.begin(key)), jnp.int32(0), jnp.int32(0), jnp.bool(False))


def seen(game: Game, board: Board) -> Obs:
    """What the player to move sees, in the declared dtypes."""
    return cast(f"{game.name}.observe", game.observe(board.position), game.spec.observation)


def moved(game: Game, key: Key, board: Board, action: jax.Array) -> tuple[Board, jax.Array]:
    """The board after a move, and the mover's reward. A finished game stays as it is."""
    move = game.move(key, board.position, action)
    if not isinstance(move, Move) or any(map(jnp.shape, move[1:])):
        raise InputError(
            f"{game.name}.move must return pg.Move(position, reward, over), with one number as the "
            "reward of the player who moved"
        )
    position, moves = strong(move.position), board.moves + 1
    before, after = (jax.tree.map(jax.typeof, x) for x in (board.position, position))
    if str(before) != str(after):
        raise InputError(f"{game.name}.move returns the position {after}, but begin gave {before}")
    player = jnp.where(move.again, board.player, 1 - board.player)
    later = Board(position, moves, player, jnp.logical_or(move.over, moves >= game.spec.max_steps))
    return select(board.over, board, later), jnp.where(board.over, 0, jnp.float32(move.reward))


def require_perfect_information(game: Game, needer: str) -> None:
    """Refuse to look into positions that a player could not see."""
    if not game.perfect_information:
        raise InputError(
            f"{needer} would see all of a position, which the players of {game.name} may not; "
            "train with self-play or, if they may, give the game perfect_information = True"
        )


class Turns(Env):
    """A game whose every move is a step, seen and paid as the player who makes it.

    A later return counts for that player with the factor `info["sign"]`. An episode's score is
    the first player's result.
    """

    game: Game
    restarts: bool = True

    @property
    def name(self) -> str:
        return self.game.name

    @property
    def spec(self) -> Spec:
        return self.game.spec

    def reset(self, key: Key) -> tuple[Obs, Board]:
        board = first_board(self.game, key)
        return seen(self.game, board), board

    def step(self, key: Key, state: Board, action: jax.Array) -> Step:
        move_key, reset_key = jax.random.split(key)
        board, reward = moved(self.game, move_key, state, action)
        going = next_obs, _ = seen(self.game, board), board
        obs, later = select(board.over, self.reset(reset_key), going) if self.restarts else going
        ends, info = (board.over, jnp.bool(False)), {SIGN: state.sign * board.sign}
        return Step(obs, later, reward, next_obs, *ends, info, state.sign * reward)

    def for_one_episode(self) -> "Turns":
        return self.replace(restarts=False)
