"""Values and policies drawn on a gridworld's map."""

from typing import Any, cast

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from pgjax.analysis.plots import panels, plain
from pgjax.core.errors import InputError
from pgjax.envs.finite import FiniteMDP
from pgjax.envs.layout import Layout
from pgjax.exact.chains import Tables, as_probs

_MOST_LABELLED_COLUMNS = 16
_FLOOR = (".", "F", "#")


def plot_grid(
    mdp: FiniteMDP,
    values: ArrayLike | None = None,
    policy: ArrayLike | None = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Colour each cell by `values [S]`, and draw `policy` as arrows; return the figure.

    `policy` is actions `[S]` or probabilities `[S, A]`, which set the arrows' lengths.
    """
    layout = getattr(mdp, "layout", None)
    if layout is None:
        raise InputError(f"{getattr(mdp, 'name', mdp)} has no grid layout to draw on")
    shown = np.zeros(mdp.num_states) if values is None else np.asarray(values, float)
    if shown.shape != (mdp.num_states,):
        raise InputError(f"values has shape {shown.shape}, but ({mdp.num_states},) is expected")
    probs = None if policy is None else as_probs(Tables.of(mdp), policy)

    height, width = layout.shape
    if ax is None:
        cell = min(1.1, 10 / max(height, width))
        ax = panels(1, (width * cell + 1.4, height * cell + 0.7))[1][0]
    symbols = np.array([list(row) for row in layout.rows])
    is_over = layout.cells(np.asarray(mdp.terminal))
    background = np.select([symbols == "#", is_over], [0.25, 0.85], 1.0)
    ax.imshow(background, cmap="gray", vmin=0, vmax=1)
    shown = np.ma.masked_invalid(np.where(is_over | (values is None), np.nan, layout.cells(shown)))
    is_dark = np.zeros(layout.shape, bool)
    if shown.count():
        image = ax.imshow(shown, cmap="viridis")
        ax.figure.colorbar(image, ax=ax, label="Value", shrink=0.8)
        is_dark = (np.ma.asarray(image.norm(shown)) < 0.55).filled(False)
    ink = np.where(is_dark, "white", "black")

    is_small = max(height, width) <= _MOST_LABELLED_COLUMNS
    for (row, column), symbol in np.ndenumerate(symbols):
        style: dict[str, Any] = {
            "color": ink[row, column],
            "ha": "center",
            "va": "center",
            "size": "small",
        }
        if is_small and symbol not in _FLOOR:
            shift = 0 if is_over[row, column] else 0.34
            ax.text(column - shift, row - shift, plain(symbol), weight="bold", **style)
        if is_small and shown[row, column] is not np.ma.masked:
            ax.text(column, row + 0.36 * (probs is not None), f"{shown[row, column]:.3g}", **style)
    if probs is not None:
        # Every action leaves an exit alike, so it gets no arrow.
        is_exit = np.asarray(mdp.successors == height * width).all((1, 2))
        _draw_arrows(ax, layout, layout.cells(probs * ~(is_exit | mdp.terminal)[:, None]), ink)

    ax.set(xticks=[], yticks=[], title=plain(mdp.name if title is None else title))
    ax.spines[:].set_visible(True)
    if is_small:
        ax.hlines(np.arange(1, height) - 0.5, -0.5, width - 0.5, "0.6", lw=0.6)
        ax.vlines(np.arange(1, width) - 0.5, -0.5, height - 0.5, "0.6", lw=0.6)
    return cast(Figure, ax.figure)


def _draw_arrows(ax: Axes, layout: Layout, probs: np.ndarray, ink: np.ndarray) -> None:
    row, column, action = np.nonzero(probs > 0.01)
    # The square root keeps the arrows of an even split visible.
    down, right = np.array(layout.moves)[action].T * 0.27 * np.sqrt(probs[row, column, action])
    ax.quiver(
        *(column, row, right, down),
        color=mpl.colors.to_rgba_array(ink[row, column]),
        angles="xy",
        units="xy",
        scale_units="xy",
        scale=1,
        width=0.035,
        headwidth=4,
        headlength=3.5,
        headaxislength=3.2,
    )
