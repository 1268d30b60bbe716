"""What a reproduction is made with: claims and their verdicts, curves, and figures."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

import pgjax as pg
from pgjax.analysis import plots
from pgjax.analysis.statistics import Estimate


class Claim(NamedTuple):
    """One statement of the source, beside what we found."""

    text: str
    published: str
    ours: str
    holds: bool


class Outcome(NamedTuple):
    """A reproduction's claims and its matplotlib figure."""

    claims: list[Claim]
    figure: Any

    @property
    def holds(self) -> bool:
        return all(claim.holds for claim in self.claims)


def mean(runs: Any) -> Estimate:
    """The mean over the first axis with its 95% t interval. A single number is exact."""
    runs = np.atleast_1d(np.asarray(runs, float))
    margin = stats.t.ppf(0.975, len(runs) - 1) * stats.sem(runs) if len(runs) > 1 else 0
    return Estimate(runs.mean(0), runs.mean(0) - margin, runs.mean(0) + margin)


def _estimate(ours: Any) -> tuple[Estimate, str]:
    found = ours if isinstance(ours, Estimate) else mean(ours)
    if found.low == found.high:
        return found, f"{found.value:.7g}"
    return found, "{:.4g} [{:.4g}, {:.4g}]".format(*found)


def near(text: str, published: float, ours: Any, within: float, note: str = "") -> Claim:
    """Holds if our interval, from runs or an `Estimate`, comes `within` this of the value."""
    found, shown = _estimate(ours)
    holds = found.low - within <= published <= found.high + within
    return Claim(text, f"{published:.7g} ± {within:.2g} {note}".strip(), shown, bool(holds))


def above(text: str, bound: float, ours: Any, note: str = "") -> Claim:
    """Holds if all of our interval is above the bound."""
    found, shown = _estimate(ours)
    return Claim(text, f"> {bound:g} {note}".strip(), shown, bool(found.low > bound))


def below(text: str, bound: float, ours: Any, note: str = "") -> Claim:
    """Holds if all of our interval is below the bound."""
    found, shown = _estimate(ours)
    return Claim(text, f"< {bound:g} {note}".strip(), shown, bool(found.high < bound))


def curves(results: Any, metric: str) -> np.ndarray:
    """A sweep's log of one metric as `[settings, runs, rows]`, in the order of its grid."""
    log = results.to_dataframe()
    return log[metric].to_numpy(float).reshape(len(results.settings), log["seed"].nunique(), -1)


def logged(algo: Any, env: Any, steps: int, runs: int, rows: int, **options: Any) -> Any:
    """A sweep with `rows` rows in its log and no evaluation episodes."""
    return pg.sweep(algo, env, steps, runs, evaluations=rows, episodes=0, progress=False, **options)


def per_episode(
    algos: Mapping[str, Any], env: Any, episodes: int, runs: int, **options: Any
) -> Any:
    """As `logged`, with a row for each episode unless `rows` says otherwise."""
    counted = {name: pg.PerEpisode(algo) for name, algo in algos.items()}
    return logged(counted, env, episodes, runs, **{"rows": episodes} | options)


def figure(*panels: Mapping[str, Any]) -> tuple[Any, list[Any]]:
    """A figure with an axes for each mapping of properties, such as `title` and `xlabel`."""
    drawn, axes = plots.panels(len(panels), (5.5, 3.8))
    for ax, properties in zip(axes, panels, strict=True):
        ax.set(**properties)
    return drawn, axes


def lines(ax: Any, x: Any, labels: Any, runs: Any, **style: Any) -> None:
    """For each label, the mean of its `[runs, points]` with a 95% band, or its one exact curve."""
    for label, own in zip(labels, runs, strict=True):
        found = own if isinstance(own, Estimate) else mean(np.atleast_2d(own))
        plots.band(ax, x, found, len(ax.lines), str(label), **style)
    ax.legend(frameon=False, fontsize="small")
