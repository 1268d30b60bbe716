"""Where a finite MDP's states lie on a grid."""

from typing import Any

from pgjax.core.config import Config

UP, RIGHT, DOWN, LEFT = COMPASS = (-1, 0), (0, 1), (1, 0), (0, -1)


class Layout(Config):
    """The cell in row r and column c, counted from the top left, is state r · columns + c."""

    rows: Any
    """The map, as a string for each row. `#` is a wall."""
    moves: Any = COMPASS
    """Each action's step, as (rows down, columns right)."""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.rows[0])

    def cells(self, per_state: Any) -> Any:
        """An array `[S, ...]` as `[rows, columns, ...]`."""
        height, width = self.shape
        return per_state[: height * width].reshape(height, width, *per_state.shape[1:])
