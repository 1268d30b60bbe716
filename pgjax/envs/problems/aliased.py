"""Problems whose best policy is stochastic, because different states look alike."""

import itertools
from typing import Any

import numpy as np

from pgjax.core import checks
from pgjax.envs.finite import FiniteMDP
from pgjax.envs.layout import Layout
from pgjax.envs.registry import problem

# The row player's payoffs, for rock, paper, scissors and well.
PAYOFFS = np.array([[0, -1, 1, -1], [1, 0, -1, 1], [-1, 1, 0, -1], [1, -1, 1, 0]])


def _certain(successors: np.ndarray) -> dict[str, Any]:
    return {"transitions": np.ones((*successors.shape, 1)), "successors": successors[..., None]}


@problem("short-corridor")
def short_corridor() -> FiniteMDP:
    """Sutton and Barto's example 13.1: go left (action 0) or right (1), at a cost of 1 a step.

    The three cells before the goal all show the feature 1, and the middle one swaps the actions.
    With γ = 1 the best chance of going right is 2 − √2.
    """
    return FiniteMDP(
        **_certain(np.array([[0, 1], [2, 0], [1, 3], [3, 3]])),
        rewards=-np.ones((4, 2)),
        start=np.eye(4)[0],
        terminal=np.eye(4)[3],
        features=np.ones(4),
    )


@problem("aliased-gridworld")
def aliased_gridworld() -> FiniteMDP:
    """A corridor of five cells, with gold below the middle one and a skull below each end.

    Gold pays 1 and a skull −1, and both end the episode. The start is any cell of the corridor.
    Actions go north, east, south and west, and the features say which of those have a wall, so
    the second and fourth cells look alike (Silver 2015, lecture 7).
    """
    layout = Layout((".....", "X#G#X"))
    cells = np.array([list(row) for row in layout.rows])
    states = np.arange(cells.size)
    ahead = np.stack(np.unravel_index(states, cells.shape), -1)[:, None] + np.array(layout.moves)
    walls = np.pad(cells, 1, constant_values="#")[ahead[..., 0] + 1, ahead[..., 1] + 1] == "#"
    successors = np.where(walls, states[:, None], ahead @ (cells.shape[1], 1))
    kinds = cells.ravel()
    return FiniteMDP(
        **_certain(successors),
        rewards=(1.0 * (kinds == "G") - (kinds == "X"))[successors],
        terminal=kinds != ".",
        features=walls,
        max_steps=100,
        layout=layout,
    )


@problem("rock-paper-scissors")
def rock_paper_scissors(well: bool = False, memory: int = 3) -> FiniteMDP:
    """Rounds of rock (action 0), paper (1) and scissors (2) against an opponent that adapts.

    The opponent plays a best reply to the agent's last `memory` moves, which are the state and
    are hidden from the agent. `well` adds action 3, which beats rock and scissors and loses to
    paper. The opponent then has no use for rock, as the well is never worse. An episode is cut
    off after 100 rounds, and starts from a random history of the opponent's own kinds of move.
    """
    moves, memory = 3 + checks.boolean("well", well), checks.whole(1, 8)("memory", memory)
    replies = np.arange(moves)[-3:]
    histories = np.array(list(itertools.product(range(moves), repeat=memory)))
    winnings = PAYOFFS[replies][:, histories].sum(-1).T
    best = winnings == winnings.max(-1, keepdims=True)
    shape = len(histories), moves, len(replies)
    successors = (np.arange(len(histories))[:, None] * moves + np.arange(moves)) % len(histories)
    start = np.isin(histories, replies).all(-1)
    return FiniteMDP(
        np.broadcast_to((best / best.sum(-1, keepdims=True))[:, None], shape),
        np.broadcast_to(PAYOFFS[:moves, replies], shape),
        start / start.sum(),
        features=np.ones(len(histories)),
        max_steps=100,
        successors=np.broadcast_to(successors[..., None], shape),
    )
