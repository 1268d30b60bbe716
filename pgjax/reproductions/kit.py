"""What a reproduction is made with: claims and their verdicts, curves, and figures."""

import enum
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Protocol, cast

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from scipy import stats

import pgjax as pg
from pgjax.analysis import plots
from pgjax.analysis.statistics import Estimate
from pgjax.core.trees import Obs
from pgjax.experiments.sweep import Algorithms


class Source(enum.StrEnum):
    """Where a claim's value or bound comes from."""

    PUBLISHED = "published"
    REPLICATION = "replication"
    COMPUTED = "computed here"


PUBLISHED, REPLICATION, COMPUTED = Source


class Verdict(enum.StrEnum):
    HOLDS = "holds"
    FAILS = "FAILS"
    UNCLEAR = "FAILS: too noisy to tell"


class Control(NamedTuple):
    """A claim's own test, put to something that must not pass it."""

    label: str
    ours: str
    verdict: Verdict

    @property
    def fails(self) -> bool:
        """Whether the estimate itself misses. Noise or NaN would show nothing."""
        return self.verdict is Verdict.FAILS


class Claim(NamedTuple):
    """One statement, beside what we found."""

    text: str
    expected: str
    source: Source | None
    ours: str
    verdict: Verdict
    controls: tuple[Control, ...]

    @property
    def holds(self) -> bool:
        return self.verdict is Verdict.HOLDS and all(control.fails for control in self.controls)


class Outcome(NamedTuple):
    """A reproduction's claims and its matplotlib figure."""

    claims: list[Claim]
    figure: Figure

    @property
    def holds(self) -> bool:
        return all(claim.holds for claim in self.claims)


Sample = ArrayLike | Estimate
"""One value for each run, one exact number, or an estimate with its interval."""
Scores = Mapping[str, np.ndarray | jax.Array]
"""What a `metrics` function returns."""
Controls = Mapping[str, Sample] | None


def mean(runs: ArrayLike) -> Estimate:
    """The mean over the first axis with its 95% t interval. A single number is exact."""
    runs = np.atleast_1d(np.asarray(runs, float))
    margin = stats.t.ppf(0.975, len(runs) - 1) * stats.sem(runs) if len(runs) > 1 else 0
    return Estimate(runs.mean(0), runs.mean(0) - margin, runs.mean(0) + margin)


def near(
    text: str,
    value: float,
    ours: Sample,
    within: float,
    note: str = "",
    *,
    source: Source | None = None,
    controls: Controls = None,
) -> Claim:
    """Holds if our estimate is `within` this of the value, and its interval is as narrow."""

    def test(found: Estimate) -> tuple[bool, bool]:
        reach = np.maximum(found.high - found.value, found.value - found.low)
        return abs(found.value - value) <= within, reach <= within

    return _claim(text, f"{value:.7g} ± {within:.2g} {note}", source, test, ours, controls)


def above(
    text: str,
    bound: float,
    ours: Sample,
    note: str = "",
    *,
    source: Source | None = None,
    controls: Controls = None,
) -> Claim:
    """Holds if all of our interval is above the bound."""
    expected = f"> {bound:g} {note}"
    return _claim(
        text, expected, source, lambda x: (x.value > bound, x.low > bound), ours, controls
    )


def below(
    text: str,
    bound: float,
    ours: Sample,
    note: str = "",
    *,
    source: Source | None = None,
    controls: Controls = None,
) -> Claim:
    """Holds if all of our interval is below the bound."""
    expected = f"< {bound:g} {note}"
    return _claim(
        text, expected, source, lambda x: (x.value < bound, x.high < bound), ours, controls
    )


def _claim(
    text: str,
    expected: str,
    source: Source | None,
    test: Callable[[Estimate], tuple[bool, bool]],
    ours: Sample,
    controls: Controls,
) -> Claim:
    """`test` says whether an estimate agrees, and whether its interval is narrow enough to tell."""

    def judged(sample: Sample) -> tuple[str, Verdict]:
        found = sample if isinstance(sample, Estimate) else mean(sample)
        is_exact = found.low == found.high
        shown = f"{found.value:.7g}" if is_exact else "{:.4g} [{:.4g}, {:.4g}]".format(*found)
        agrees, is_sharp = test(found)
        if not agrees and not np.isnan(found.value):
            return shown, Verdict.FAILS
        return shown, Verdict.HOLDS if agrees and is_sharp else Verdict.UNCLEAR

    tried = tuple(Control(label, *judged(x)) for label, x in (controls or {}).items())
    return Claim(text, expected.strip(), source, *judged(ours), tried)


class _OverActions(Protocol):
    @property
    def probs(self) -> jax.Array: ...


def action_probs(algo: pg.Algorithm, state: pg.TrainState, obs: Obs) -> jax.Array:
    """The probabilities `[..., A]` of a policy over discrete actions."""
    return cast(_OverActions, algo.policy(state, obs)).probs


def untrained(algo: pg.Algorithm, env: pg.Env, metrics: Callable[..., Scores]) -> Scores:
    """The `metrics` of an agent that has learnt nothing, for a control."""
    return metrics(algo, algo.init(jax.random.key(0), env), env)


def returns(algo: pg.Algorithm, state: pg.TrainState, env: pg.Env) -> Scores:
    """The mean return of fresh episodes, as metrics for `untrained`."""
    return {"return": pg.evaluate(algo, state, env, jax.random.key(1)).mean()}


def curves(results: pg.Results, metric: str) -> np.ndarray:
    """A sweep's log of one metric as `[settings, runs, rows]`, in the order of its grid."""
    log = results.to_dataframe()
    return log[metric].to_numpy(float).reshape(len(results.settings), log["seed"].nunique(), -1)


def logged(
    algo: Algorithms, env: object, steps: int, runs: int | range, rows: int, **options: Any
) -> pg.Results:
    """A sweep with `rows` rows in its log and no evaluation episodes."""
    return pg.sweep(algo, env, steps, runs, evaluations=rows, episodes=0, progress=False, **options)


def per_episode(
    algos: Mapping[str, pg.Algorithm],
    env: object,
    episodes: int,
    runs: int | range,
    **options: Any,
) -> pg.Results:
    """As `logged`, with a row for each episode unless `rows` says otherwise."""
    counted = {name: pg.PerEpisode(algo) for name, algo in algos.items()}
    return logged(counted, env, episodes, runs, **{"rows": episodes} | options)


def figure(*panels: Mapping[str, object]) -> tuple[Figure, list[Axes]]:
    """A figure with an axes for each mapping of properties, such as `title` and `xlabel`."""
    drawn, axes = plots.panels(len(panels), (5.5, 3.8))
    for ax, properties in zip(axes, panels, strict=True):
        ax.set(**properties)
    return drawn, axes


def lines(
    ax: Axes, x: ArrayLike, labels: Iterable[object], runs: Iterable[Sample], **style: object
) -> None:
    """For each label, the mean of its `[runs, points]` with a 95% band, or its one exact curve."""
    for label, own in zip(labels, runs, strict=True):
        found = own if isinstance(own, Estimate) else mean(np.atleast_2d(own))
        plots.band(ax, x, found, str(label), **plots.line_style(len(ax.lines)) | style)
    ax.legend(frameon=False, fontsize="small")
