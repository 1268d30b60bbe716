"""The figure of `GradientDiagnostics`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pgjax.analysis.plots import COLOURS, panels

if TYPE_CHECKING:
    from pgjax.analysis.gradients import GradientDiagnostics

_SHOWN_COORDINATES = 40
_SHOWN_ESTIMATES = 2000


def plot_diagnostics(found: GradientDiagnostics) -> Figure:
    """The mean estimate by coordinate, and single estimates in the plane that matters most."""
    figure, (by_coordinate, cloud) = panels(2)
    _coordinates(by_coordinate, found)
    _cloud(cloud, found)
    for ax in (by_coordinate, cloud):
        ax.legend(frameon=False, fontsize="small")
    return figure


def _coordinates(ax: Axes, found: GradientDiagnostics) -> None:
    reference = found.mean if found.exact is None else found.exact
    largest = np.argsort(-np.abs(reference))[:_SHOWN_COORDINATES]
    shown = largest[np.argsort(-reference[largest])]
    places, errors = np.arange(len(shown)), 2 * found.standard_error[shown]
    label = "mean estimate ± 2 standard errors"
    ax.errorbar(places, found.mean[shown], errors, fmt="o", ms=4, color=COLOURS[0], label=label)
    if found.exact is not None:
        ax.plot(places, found.exact[shown], "x", color=COLOURS[1], zorder=3, label="exact")
        ax.set_title(f"Bias {found.bias}, p = {found.p_value:.2g}")
    else:
        ax.set_title(f"Mean of {len(found.estimates):,} estimates")
    ax.set_xticks(places, shown, fontsize="x-small", rotation=90 * (len(shown) > 20))
    part = f" (the largest {len(shown)} of {len(reference):,})" * (len(shown) < len(reference))
    ax.set(xlabel=f"Parameter{part}", ylabel="Gradient")


def _cloud(ax: Axes, found: GradientDiagnostics) -> None:
    reference, name = (found.mean, "mean") if found.exact is None else (found.exact, "exact")
    first = reference / max(np.linalg.norm(reference), 1e-300)
    estimates = found.estimates[:_SHOWN_ESTIMATES]
    rest = estimates - np.outer(estimates @ first, first)
    second = np.linalg.svd(rest, full_matrices=False)[2][0]
    points = estimates @ first, rest @ second
    ax.plot(*points, ".", ms=3, alpha=0.3, color=COLOURS[5], label="single estimates")
    across = found.mean - (found.mean @ first) * first
    ax.plot(
        found.mean @ first, across @ second, "o", ms=13, mfc="none", color=COLOURS[0], label="mean"
    )
    if found.exact is not None:
        ax.plot(found.exact @ first, 0, "x", ms=9, mew=2, color=COLOURS[1], label="exact")
    ax.axvline(0, color="grey", linewidth=0.8)
    ax.set(title=f"Variance {found.variance}", xlabel=f"Along the {name} gradient")
    ax.set_ylabel("Across it, where the spread is widest")
