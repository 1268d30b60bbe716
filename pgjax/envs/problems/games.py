"""Games for two."""

from typing import Any, Self

from pgjax.core import checks
from pgjax.envs.games.matrix import MatrixGame
from pgjax.envs.games.versus import Versus
from pgjax.envs.problems.aliased import PAYOFFS
from pgjax.envs.registry import problem

_NAME = "rock-paper-scissors-game"


class RockPaperScissors(MatrixGame):
    """Its one parameter is `well`, from which its payoffs follow."""

    @classmethod
    def of(cls, well: object) -> Self:
        moves = 3 + checks.boolean("well", well)
        return cls(PAYOFFS[:moves, :moves], _NAME)

    def parameters(self) -> dict[str, Any]:
        return {"well": len(self.payoffs) == 4}

    def replace(self, /, **changes: object) -> Self:
        return self.of(**self.parameters() | changes)


@problem(_NAME)
def rock_paper_scissors_game(
    well: bool = False, opponent: object = "random", side: str = "both", opening: int = 0
) -> Versus:
    """One round of rock (action 0), paper (1), scissors (2) and, with `well`, the well (3)."""
    return Versus(RockPaperScissors.of(well), opponent, side, opening)  # type: ignore[arg-type]
