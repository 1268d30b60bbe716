"""Exact answers for games between two players."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from pgjax.core.env import Env, is_traced
from pgjax.core.errors import InputError, quoted
from pgjax.envs import tables
from pgjax.envs.games import solving
from pgjax.envs.games.matrix import MatrixGame, check_payoffs
from pgjax.envs.games.rules import Game
from pgjax.envs.games.solving import GameSolution as GameSolution
from pgjax.envs.games.versus import Versus

Matrix = Env | MatrixGame | ArrayLike


def minimax(game: Game | Env) -> GameSolution:
    """Solve a game of perfect information and no chance: Q(s, a) = r ± max Q(s′, ·).

    It may have at most 500,000 positions, or fewer if they would take over 512 MB.
    """
    rules = game.game if isinstance(game, Versus) else game
    if not isinstance(rules, Game):
        raise InputError(f"minimax needs a pg.Game, or one from pg.make, not {quoted(game)}")
    return solving.solve(rules)


class Equilibrium(NamedTuple):
    """Strategies from which neither player gains by moving away."""

    value: float
    """What the first player expects."""
    row: np.ndarray
    """The first player's probabilities."""
    column: np.ndarray
    """The second one's."""


def equilibrium(game: Matrix) -> Equilibrium:
    """max_x min_y xᵀAy for a matrix game A, by linear programming (von Neumann 1928).

    >>> pg.exact.equilibrium([[3, -1], [-2, 1]]).row.round(3).tolist()
    [0.429, 0.571]
    """
    from scipy.optimize import linprog  # slow to import

    payoffs = np.asarray(_payoffs(game))
    # With payoffs from 1 to 2, x / value is the least total that earns 1 against every column.
    scaled = 1 + (payoffs - payoffs.min()) / (np.ptp(payoffs) or 1)
    found = linprog(np.ones(len(scaled)), -scaled.T, -np.ones(scaled.shape[1]))
    row, column = (np.abs(x) / np.abs(x).sum() for x in (found.x, found.ineqlin.marginals))
    return Equilibrium(float(row @ payoffs @ column), row, column)


def exploitability(game: Matrix, row: ArrayLike, column: ArrayLike | None = None) -> jax.Array:
    """(max Ay − min xᵀA) / 2: what a best reply gains, as a mean over the two sides.

    `row` x and `column` y are probabilities, with any leading axes. Without y, x plays both sides.

    >>> float(pg.exact.exploitability(pg.make("rock-paper-scissors-game", well=True), [0.25] * 4))
    0.25
    """
    payoffs = _payoffs(game)
    x = _strategy("row", row, payoffs.shape[0], max(payoffs.shape))
    y = _strategy("column", row if column is None else column, payoffs.shape[1], max(payoffs.shape))
    earned = (y[..., None, :] * payoffs).sum(-1), (x[..., None] * payoffs).sum(-2)
    return (earned[0].max(-1) - earned[1].min(-1)) / 2


def _payoffs(game: Matrix) -> np.ndarray:
    rules = game.game if isinstance(game, Versus) else game
    if isinstance(rules, Game) and not isinstance(rules, MatrixGame):
        raise InputError(f"{rules.name} is no matrix game; for it, see minimax(...).worst_case")
    return rules.payoffs if isinstance(rules, MatrixGame) else check_payoffs("game", rules)


def _strategy(name: str, probs: ArrayLike, size: int, padded: int) -> jax.Array:
    """A policy of a `MatrixGame` has zeros for the actions that only the other player has."""
    array = tables.numbers(name, probs)
    if array.shape[-1:] not in ((size,), (padded,)):
        raise InputError(f"{name} has shape {array.shape}, but that player has {size} actions")
    array = array[..., :size]
    if not is_traced(array) and (array.min() < 0 or not np.allclose(array.sum(-1), 1, atol=1e-4)):
        raise InputError(f"{name} must be probabilities that sum to 1")
    return jnp.asarray(array)
