"""The textbooks' gridworlds."""

from collections.abc import Mapping, Sequence

from pgjax.envs.finite import FiniteMDP
from pgjax.envs.gridworld import gridworld
from pgjax.envs.registry import problem


@problem("four-by-three")
def four_by_three(step_reward: float = -0.04, slip: float = 0.2) -> FiniteMDP:
    """Russell and Norvig's 4×3 world. The reward is that of the cell being left."""
    rows = "...G", ".#.X", "S..."
    return gridworld(rows, step_reward=step_reward, slip=slip, pay_on="leaving", max_steps=200)


@problem("cliff-walking")
def cliff_walking(slip: float = 0.0) -> FiniteMDP:
    """Sutton and Barto's example 6.6: −1 a step, and −100 for a fall."""
    rows = ["." * 12] * 3 + ["S" + "C" * 10 + "G"]
    return gridworld(rows, {"G": -1.0}, step_reward=-1.0, slip=slip)


@problem("dyna-maze")
def dyna_maze(slip: float = 0.0) -> FiniteMDP:
    """Sutton and Barto's figure 8.2: +1 at the goal, 14 steps away."""
    rows = ".......#G", "..#....#.", "S.#....#.", "..#......", ".....#...", "........."
    return gridworld(rows, slip=slip, max_steps=10_000)


@problem("gridworld")
def from_map(
    map: str | Sequence[str] = "S...\n.#.X\n...G",
    rewards: Mapping[str, float] | None = None,
    step_reward: float = 0.0,
    slip: float = 0.0,
    exits: str = "GXH",
    pay_on: str = "entering",
) -> FiniteMDP:
    """Any map, as for `gridworld`."""
    return gridworld(map, rewards, step_reward=step_reward, slip=slip, exits=exits, pay_on=pay_on)
