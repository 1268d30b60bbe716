"""A round robin between players of a game, and their ratings."""

import functools
import itertools
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pgjax._cpu.keys import run_key
from pgjax.core import checks, edits
from pgjax.core.deferred import pd
from pgjax.core.env import Env
from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.trees import Tree
from pgjax.envs.games.opponents import Opponent, as_opponent
from pgjax.envs.games.rules import Game
from pgjax.envs.games.versus import Versus, opened, replied

_ELO = 400 / np.log(10)
_DRAWS_OF_RATINGS, _NEWTON_STEPS = 1000, 30
_MOST_PLAYERS, _MOST_GAMES = 100, 100_000
_USUAL_OPENING = 2


class Ratings(NamedTuple):
    """The outcome of `round_robin`."""

    table: pd.DataFrame
    """A row for each player: `elo` with its 95% interval, and its share of the points."""
    pairs: pd.DataFrame
    """A row for each pair: the first one's wins, draws and losses, and its mean return."""
    opening: int
    """The random moves with which each game began. They can lose it even for perfect play."""

    def __repr__(self) -> str:
        return self.table.round({"elo": 0, "elo_low": 0, "elo_high": 0, "points": 3}).to_string()


def round_robin(
    env: Env | Game,
    players: Mapping[str, object],
    key: Key | None = None,
    games: int = 100,
    opening: int | None = None,
) -> Ratings:
    """Let each pair of `players` play `games` games, half from each side, and rate them.

    A player is anything that can be an `opponent`. Each pair of games begins with the same
    `opening` random moves, as players without chance would repeat one game: by default the
    environment's if it has any, else 2 where positions are open to view, and else none.

    Ratings follow P(i beats j) = 1 / (1 + 10^((R_j − R_i) / 400)), where a draw is half a win
    (Bradley and Terry 1952), and the first player has 0. Each pair is given one more drawn game,
    which keeps a perfect record finite.
    """
    env = Versus(env) if isinstance(env, Game) else env
    if not isinstance(env, Versus):
        raise InputError("round_robin needs a game for two, such as pg.make('pgx:tic_tac_toe')")
    if not isinstance(players, Mapping) or not 2 <= len(players) <= _MOST_PLAYERS:
        raise InputError(f"players must be a dict of 2 to {_MOST_PLAYERS} players by their names")
    if (games := checks.whole(2, _MOST_GAMES)("games", games)) % 2:
        raise InputError(f"games must be even, so that both sides are played equally, not {games}")
    usual = min(_USUAL_OPENING, env.spec.max_steps - 1) * env.game.perfect_information
    opening = env.with_params(
        opening=(env.opening or usual) if opening is None else opening
    ).opening
    names, game = list(map(str, players)), env.game
    ready = [as_opponent(f"the player {k}", x).for_game(game) for k, x in players.items()]
    key, rows = run_key(jax.random.key(0) if key is None else key), []
    pairs = list(itertools.combinations(range(len(names)), 2))
    with edits.current((game, ready)):
        for number, (one, other) in enumerate(pairs):
            keys = jax.random.split(jax.random.fold_in(key, number), games // 2)
            returns = np.asarray(_play(game, ready[one], ready[other], keys, opening))
            if not np.isfinite(returns).all():
                raise InputError(
                    f"{names[one]} or {names[other]} moved illegally, or a reward is not finite"
                )
            counts = (returns > 0).sum(), (returns == 0).sum(), (returns < 0).sum()
            rows.append((names[one], names[other], *counts, returns.mean()))
    record = pd.DataFrame(rows, columns=["player", "opponent", "wins", "draws", "losses", "return"])
    counts = record[["wins", "draws", "losses"]].to_numpy(float)
    return Ratings(_rated(np.array(pairs), counts, names), record, opening)


@functools.partial(jax.jit, static_argnames="opening")
def _play(game: Game, one: Opponent, other: Opponent, keys: Key, opening: int) -> jax.Array:
    """`one`'s returns `[2 N]`, from both sides of each of `[N]` openings."""

    def play(key: Key, side: jax.Array) -> jax.Array:
        def one_round(carry: Tree) -> Tree:
            board, own, theirs, total = carry
            board, own, first = replied(game, one, side, moves_key, board, own)
            board, theirs, second = replied(game, other, 1 - side, moves_key, board, theirs)
            return board, own, theirs, total + first + second

        moves_key = jax.random.fold_in(key, 1 + side)
        board, gain = opened(game, jax.random.fold_in(key, 0), opening)
        start = board, one.initial_memory(), other.initial_memory(), gain
        return (1 - 2 * side) * jax.lax.while_loop(lambda x: ~x[0].over, one_round, start)[3]

    rows = jnp.arange(2 * len(keys), dtype=np.int32)
    return jax.vmap(play)(keys[rows // 2], rows % 2)


def _rated(pairs: np.ndarray, counts: np.ndarray, names: list[str]) -> pd.DataFrame:
    """The interval comes from Dirichlet draws of each pair's chances, so a clean sweep has one."""
    size, games, prior = len(names), counts[0].sum(), np.array([0.5, 0, 0.5])
    drawn = np.random.default_rng(0).gamma(counts + prior, size=(_DRAWS_OF_RATINGS, *counts.shape))
    chances = np.concatenate([(counts + prior)[None], drawn])
    shares = chances @ [1, 0.5, 0] / chances.sum(-1)
    elo = _ELO * np.array([bradley_terry(pairs, x, size) for x in shares])
    points = np.bincount(pairs.T.ravel(), np.r_[counts @ [1, 0.5, 0], counts @ [0, 0.5, 1]])
    low, high = np.quantile(elo[1:], [0.025, 0.975], axis=0)
    columns = {"elo": elo[0], "elo_low": low, "elo_high": high}
    return pd.DataFrame(columns | {"points": points / (games * (size - 1))}, pd.Index(names))


def bradley_terry(pairs: np.ndarray, shares: np.ndarray, size: int) -> np.ndarray:
    """The likeliest strengths `[size]`, the first being 0, if pairs `[P, 2]` won these shares."""
    (one, other), strengths = pairs.T, np.zeros(size)
    for _ in range(_NEWTON_STEPS):
        expected = 0.5 + 0.5 * np.tanh((strengths[one] - strengths[other]) / 2)
        slope = np.bincount(one, shares - expected, size) - np.bincount(
            other, shares - expected, size
        )
        weights = np.zeros((size, size))
        weights[one, other] = weights[other, one] = expected * (1 - expected) + 1e-12
        change = np.linalg.solve((np.diag(weights.sum(1)) - weights)[1:, 1:], slope[1:])
        strengths[1:] += change / max(1, np.abs(change).max() / 2)  # Newton may overshoot
        if np.abs(change).max() < 1e-6:
            break
    return strengths
