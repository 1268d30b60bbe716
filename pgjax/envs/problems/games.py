"""Games for two."""

from pgjax.core import checks
from pgjax.envs.games.matrix import MatrixGame
from pgjax.envs.games.versus import Versus
from pgjax.envs.problems.aliased import PAYOFFS
from pgjax.envs.registry import problem


@problem("rock-paper-scissors-game")
def rock_paper_scissors_game(
    well: bool = False, opponent: object = "random", side: str = "both"
) -> Versus:
    """One round of rock (action 0), paper (1), scissors (2) and, with `well`, the well (3)."""
    moves = 3 + checks.boolean("well", well)
    game = MatrixGame(PAYOFFS[:moves, :moves], "rock-paper-scissors-game")
    return Versus(game, opponent, side)  # type: ignore[arg-type]
