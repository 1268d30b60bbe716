"""Figures, in colours that stay apart for colour-blind readers."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from numpy.typing import ArrayLike

from pgjax.analysis.statistics import Estimate

# Okabe and Ito's palette, less its yellow, which is faint on white, and then three of Tol's.
COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"),
    *("#882255", "#999933", "#332288"),
)
DASHES = ("-", "--", ":", "-.")
MAX_LINES = 21
PAPER_POINTS = 8


class Edges:
    """Limits for an axis that show its finite values, so that infinite ones can lie on its edge."""

    def __init__(self, *values: ArrayLike) -> None:
        every = np.concatenate([np.ravel(x) for x in values]).astype(float)
        finite = every[np.isfinite(every)]
        low, high = (finite.min(), finite.max()) if finite.size else (0.0, 1.0)
        span = high - low or abs(high) or 1.0
        self.is_empty = not finite.size
        self.key = "\nOn the edge: infinite, as runs failed" if np.isinf(every).any() else ""
        """A line for the axis's label."""
        self.limits = (
            low - span * (0.15 if np.isneginf(every).any() else 0.05),
            high + span * (0.15 if np.isposinf(every).any() else 0.05),
        )

    def clip(self, values: ArrayLike) -> np.ndarray:
        """The values, with the infinite ones on the edges."""
        return np.clip(np.asarray(values, float), *self.limits)

    def mark(
        self, ax: Axes, at: ArrayLike, values: ArrayLike, colour: str, upright: bool = True
    ) -> None:
        """An arrowhead on the edge for each infinite value."""
        markers = "v^" if upright else "<>"
        for end, edge, marker in zip((-np.inf, np.inf), self.limits, markers, strict=True):
            if len(places := np.asarray(at)[np.asarray(values, float) == end]):
                xy = (places, np.full(len(places), edge))[:: 1 if upright else -1]
                ax.scatter(*xy, marker=marker, color=colour, clip_on=False, zorder=3)


def plain(text: object) -> str:
    """Text that matplotlib shows as it is: not as maths, and not hidden from the legend."""
    text = str(text).replace("$", r"\$")
    return f"\u200b{text}" if text.startswith("_") else text


def line_style(index: int) -> dict[str, Any]:
    """The colour and dashes of the `index`-th line."""
    turn, colour = divmod(index, len(COLOURS))
    return {"color": COLOURS[colour], "ls": DASHES[turn % len(DASHES)]}


class _Publishable(Figure):
    """Saves its text in TrueType. Publishers refuse matplotlib's default, Type 3."""

    def savefig(self, *args: Any, **options: Any) -> None:
        with mpl.rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):
            super().savefig(*args, **options)


def new_figure(width: float, height: float) -> Figure:
    """An empty figure of so many inches."""
    figure = plt.figure(
        figsize=(width, height), layout="constrained", dpi=110, FigureClass=_Publishable
    )
    if "inline" in mpl.get_backend():
        plt.close(figure)  # a notebook would show it twice: as drawn, and as returned
    return figure


def new_axes(figure: FigureBase, rows: int, columns: int, place: int, points: float = 11) -> Axes:
    """The axes at this place of a grid, counted from 0, for text of about this size."""
    ax = figure.add_subplot(rows, columns, place + 1)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25, linewidth=points / 14)
    ax.tick_params(labelsize=points - 1, length=points / 3, pad=points / 4)
    return ax


def panels(count: int, size: tuple[float, float] = (6.0, 4.0)) -> tuple[Figure, list[Axes]]:
    """A figure with `count` axes, at most three in a row."""
    columns = min(count, 3)
    rows = math.ceil(count / columns)
    figure = new_figure(size[0] * columns, size[1] * rows)
    return figure, [new_axes(figure, rows, columns, place) for place in range(count)]


def band(ax: Axes, x: ArrayLike, estimate: Estimate, label: str | None, **line: Any) -> None:
    """A line with its interval shaded."""
    ax.plot(x, estimate.value, label=label and plain(label), **line)
    ax.fill_between(x, estimate.low, estimate.high, color=line["color"], alpha=0.18, linewidth=0)


def text_inches(text: str, points: float) -> float:
    """The width of the longest line of some text."""
    font = FontProperties(size=points)
    sizes = (text_to_path.get_text_width_height_descent(x, font, False) for x in text.split("\n"))
    return max(size[0] for size in sizes) / 72


def wrapped(text: str, width: float, points: float) -> str:
    """`plain` text in lines of at most so many inches."""
    lengths = range(min(len(text), 200) or 1, 0, -1)
    tries = (textwrap.fill(text, length) for length in lengths)
    return plain(next((x for x in tries if text_inches(x, points) <= width), text))


def legend_below(ax: Axes, title: str = "") -> None:
    """A legend under the axis's label, where it hides nothing."""
    below = ax.transAxes + mpl.transforms.ScaledTranslation(0, -0.5, ax.figure.dpi_scale_trans)
    where: dict[str, Any] = {
        "loc": "upper center",
        "bbox_to_anchor": (0.5, 0),
        "bbox_transform": below,
    }
    ax.legend(
        frameon=False, fontsize="small", title=plain(title) or None, title_fontsize="small", **where
    )


class Legend(NamedTuple):
    """Names in as many columns as fit under a figure."""

    names: list[str]
    columns: int
    points: float

    @classmethod
    def fitting(cls, names: Sequence[str], width: float, points: float) -> "Legend":
        handle = 3.4 * points / 72
        names = [wrapped(name, width - handle - 0.1, points) for name in names]
        widths = np.array([text_inches(name, points) + handle for name in names])
        counts = range(len(names), 0, -1)
        spans = ((n, sum(x.max() for x in np.array_split(widths, n))) for n in counts)
        most = next((count for count, span in spans if span <= width - 0.1), 1)
        return cls(names, most, points)

    @property
    def height(self) -> float:
        """In inches."""
        lines = np.array([name.count("\n") + 1 for name in self.names])
        return (max(map(sum, np.array_split(lines, self.columns))) * 1.4 + 1) * self.points / 72

    def add_to(self, figure: FigureBase, handles: Sequence[Artist]) -> None:
        gaps: dict[str, Any] = {"handlelength": 1.8, "handletextpad": 0.5, "columnspacing": 1}
        gaps |= {"labelspacing": 0.25, "borderpad": 0.1, "ncols": self.columns, "frameon": False}
        figure.legend(handles, self.names, loc="outside lower center", fontsize=self.points, **gaps)
