"""Solving small games by minimax."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pgjax._cpu import jaxprs
from pgjax.core import edits
from pgjax.core.env import is_traced
from pgjax.core.errors import InputError
from pgjax.core.memory import tree_bytes
from pgjax.core.trees import Obs, Tree
from pgjax.envs.games.rules import (
    Board,
    Game,
    first_board,
    moved,
    require_perfect_information,
    seen,
)
from pgjax.ops.uct import fingerprint

MOST_POSITIONS, _MOST_BYTES = 500_000, 2**29
_MOVES_AT_ONCE = 4096


class GameSolution(NamedTuple):
    """Every unfinished position that play can reach, `[N]`, in the order of their moves made."""

    boards: Board
    """The positions, with the player to move."""
    obs: Obs
    """What that player sees."""
    q_values: np.ndarray
    """`[N, A]`: that player's gain from each move on, with best play; −inf if it is illegal."""
    rewards: np.ndarray
    """`[N, A]`: what each move pays at once."""
    successors: np.ndarray
    """`[N, A]`: the number of the next position, or −1 if there is none."""

    @property
    def values(self) -> np.ndarray:
        """`[N]`: what the player to move gains with best play."""
        return self.q_values.max(-1)

    @property
    def value(self) -> float:
        """What the first player gains with best play."""
        return float(self.values[0])

    def worst_case(self, probs: jax.Array | np.ndarray) -> np.ndarray:
        """What a policy `[N, A]` expects against its best reply, as first player and as second."""
        probs, legal = np.asarray(probs, float), self.q_values > -np.inf
        if probs.shape != legal.shape or not np.allclose((probs * legal).sum(-1), 1, atol=1e-4):
            raise InputError(f"probs must have shape {legal.shape}, and sum to 1 over legal moves")
        return np.array([self._backed_up(legal, probs, side)[0] for side in (0, 1)]) * [1, -1] + 0.0

    def _backed_up(self, legal: np.ndarray, probs: np.ndarray | None, side: int) -> np.ndarray:
        """The first player's values `[N + 1]`, if `side` follows `probs` and all else is best."""
        signs, values = np.asarray(self.boards.sign)[:, None], np.zeros(len(legal) + 1)
        layers = np.split(np.arange(len(legal)), np.flatnonzero(np.diff(self.boards.moves)) + 1)
        for rows in reversed(layers):
            q = self.rewards[rows] + signs[rows] * values[self.successors[rows]]
            own = np.where(legal[rows], q, -np.inf).max(-1)
            if probs is not None:
                own = np.where(self.boards.player[rows] == side, (probs[rows] * q).sum(-1), own)
            values[rows] = signs[rows, 0] * own
        return values


def has_chance(game: Game) -> bool:
    """Whether `begin` or `move` reads its key."""

    def play(key: jax.Array) -> Tree:
        action = game.spec.choices.member(jnp.int32(0))
        return moved(game, key, first_board(game, key), action)

    trace = jax.make_jaxpr(play)(jax.random.key(0))
    return jaxprs.inputs_read(trace, [True] * len(trace.out_avals))[0]


def solve(game: Game) -> GameSolution:
    """The minimax solution, Q(s, a) = r ± max Q(s′, ·), by backward induction."""
    require_perfect_information(game, "minimax")
    if is_traced(game):
        raise InputError(f"minimax cannot solve {game.name} while its parameters are traced")
    with edits.current(game), jax.ensure_compile_time_eval():
        if has_chance(game):
            raise InputError(f"minimax cannot solve {game.name}, which has chance in it")
        return _solve(game)


def _solve(game: Game) -> GameSolution:
    layer = jax.tree.map(lambda x: np.asarray(x)[None], first_board(game, jax.random.key(0)))
    row_bytes = tree_bytes((layer, game.spec.example_observation())) + 24 * game.spec.num_actions
    most, count, parts = min(MOST_POSITIONS, _MOST_BYTES // row_bytes), 0, []
    while len(layer.moves):
        count += len(layer.moves)
        obs, legal, rewards, numbers, following = _next_layer(game, layer, most - count, most)
        parts.append((layer, obs, legal, rewards, np.where(numbers < 0, -1, count + numbers)))
        layer = following
    boards, obs, legal, rewards, successors = jax.tree.map(lambda *x: np.concatenate(x), *parts)
    if not legal.any(-1).all() or not np.isfinite(rewards).all():
        raise InputError(
            f"{game.name} has an unfinished position without a move or a finite reward"
        )
    solution = GameSolution(boards, obs, rewards, rewards, successors)
    later = np.asarray(boards.sign)[:, None] * solution._backed_up(legal, None, 0)[successors]
    return solution._replace(q_values=np.where(legal, rewards + later, -np.inf))


def _next_layer(game: Game, layer: Board, room: int, most: int) -> Tree:
    """Each board's observation; its moves' legality, rewards and successors; and those."""
    size, width = len(layer.moves), -(-_MOVES_AT_ONCE // game.spec.num_actions)
    known: dict[int, int] = {}
    parts = []
    for first in range(0, size, width):
        rows = np.arange(first, first + width)
        tried = _try_moves(game, jax.tree.map(lambda x, at=rows % size: x[at], layer))
        obs, legal, later, rewards, (high, low) = jax.tree.map(
            lambda x, end=size - first: np.asarray(x)[:end], tried
        )
        goes_on, before = legal & ~later.over, len(known)
        tags = (high.astype(np.uint64) << 32 | low)[goes_on].tolist()
        numbers = np.full(legal.shape, -1)
        numbers[goes_on] = [known.setdefault(tag, len(known)) for tag in tags]
        if len(known) > room:
            raise InputError(f"{game.name} is too large to solve: it has over {most:,} positions")
        found, places = np.unique(numbers, return_index=True)
        at = np.unravel_index(places[found >= before], numbers.shape)
        new = jax.tree.map(lambda x, at=at: x[at], later)
        parts.append((obs, legal, np.where(legal, rewards, 0.0), numbers, new))
    return jax.tree.map(lambda *x: np.concatenate(x), *parts)


@jax.jit
@functools.partial(jax.vmap, in_axes=(None, 0))
def _try_moves(game: Game, board: Board) -> Tree:
    spec, obs = game.spec, seen(game, board)
    actions = spec.choices.member(jnp.arange(spec.num_actions, dtype=np.int32))
    later, rewards = jax.vmap(lambda action: moved(game, jax.random.key(0), board, action))(actions)
    legal = spec.masked(jnp.zeros(spec.num_actions), obs) == 0
    return obs, legal, later, rewards, jax.vmap(fingerprint, (0, None))(later, 0)
