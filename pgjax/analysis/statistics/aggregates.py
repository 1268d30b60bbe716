"""Aggregates of scores, with bootstrap intervals."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pgjax.core.deferred import pd, stats
from pgjax.core.errors import InputError, lookup, quoted

Scores = ArrayLike | Sequence[ArrayLike]

CONFIDENCE = 0.95

_RESAMPLES = 2000
_HUGE = 1e150
_VALUES_AT_ONCE = 4_000_000


class Estimate(NamedTuple):
    """A value and its confidence interval, which is NaN with fewer than two runs."""

    value: Any
    low: Any
    high: Any


def _iqm(*strata: np.ndarray) -> np.ndarray:
    # As scipy's trim_mean(x, 0.25), but a full sort is faster than its partition on short rows.
    pooled = np.sort(np.concatenate(strata, -1), -1)
    cut = pooled.shape[-1] // 4
    return pooled[..., cut : pooled.shape[-1] - cut].mean(-1)


def _means(*strata: np.ndarray) -> np.ndarray:
    return np.stack([runs.mean(-1) for runs in strata], -1)


def _median(*strata: np.ndarray) -> np.ndarray:
    return np.median(strata[0] if len(strata) == 1 else _means(*strata), -1)


_STATISTICS: dict[str, Callable[..., np.ndarray]] = {
    "iqm": _iqm,
    "mean": lambda *strata: _means(*strata).mean(-1),
    "median": _median,
}


def _numbers(name: str, values: object) -> np.ndarray:
    try:
        return np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from error


def _by_environment(scores: Scores) -> list[np.ndarray] | None:
    """The arrays of a list that has one for each environment; None for any other scores."""
    if not isinstance(scores, list | tuple):
        return None
    strata = [_numbers("scores", runs) for runs in scores]
    if not any(runs.ndim for runs in strata):
        return None
    if any(runs.ndim != 1 for runs in strata):
        raise InputError("a list of scores must hold one array [runs] for each environment")
    if all(isinstance(x, list | tuple) for x in scores) and len(set(map(len, scores))) == 1:
        raise InputError(
            "scores in nested lists could have a row for each run or for each environment; "
            "give np.array(scores) for the first, or [np.array(x) for x in scores] for the second"
        )
    return strata


def _strata(scores: Scores) -> list[np.ndarray]:
    strata = _by_environment(scores) or list(np.atleast_2d(_numbers("scores", scores).T))
    if not strata or any(runs.ndim != 1 or not runs.size for runs in strata):
        raise InputError("scores must be [runs] or [runs, environments], and not empty")
    pooled = np.concatenate(strata)
    if np.isnan(pooled).any() or (np.isposinf(pooled).any() and np.isneginf(pooled).any()):
        raise InputError(
            "scores hold NaN, or both infinities; give a failed run -inf, or inf if lower is better"
        )
    return strata


def _labels(values: object) -> pd.Index | None:
    """The labels along the last axis, if there are any."""
    if isinstance(values, pd.DataFrame):
        return values.columns
    return values.index if isinstance(values, pd.Series) else None


def _environments(scores: Scores) -> pd.Index | None:
    """A data frame's columns, or the names in a list of series."""
    if isinstance(scores, list | tuple):
        names = pd.Index([getattr(runs, "name", None) for runs in scores])
        return names if names.is_unique and names.notna().all() else None
    return scores.columns if isinstance(scores, pd.DataFrame) else None


def _is_numbering(labels: pd.Index) -> bool:
    """Whether these are the labels that pandas makes up when it is given none."""
    return labels.equals(pd.RangeIndex(len(labels)))


def _order(name: str, labels: pd.Index | None, wanted: pd.Index | None) -> np.ndarray | None:
    """Where each wanted label is among `labels`, or None if they go by position."""
    if labels is None or wanted is None or labels.equals(wanted):
        return None
    if labels.is_unique and set(wanted) <= set(labels):
        return labels.get_indexer(wanted)
    if _is_numbering(labels) or _is_numbering(wanted):
        return None
    raise InputError(
        f"{name} has the labels {quoted(list(labels))}, but needs each of {quoted(list(wanted))} "
        "once; rename them, or give plain arrays to match by position"
    )


def _aligned(name: str, values: ArrayLike, wanted: pd.Index | None) -> np.ndarray:
    array, order = _numbers(name, values), _order(name, _labels(values), wanted)
    return array if order is None else array[..., order]


def _laid_out_as(like: object, values: np.ndarray) -> Any:
    """The values with the labels of `like`, which later calls need in order to match them."""
    if isinstance(like, pd.DataFrame):
        return pd.DataFrame(values, like.index, like.columns)
    return pd.Series(values, like.index, name=like.name) if isinstance(like, pd.Series) else values


def bootstrap(
    statistic: Callable[..., np.ndarray],
    strata: Sequence[np.ndarray],
    confidence: float = CONFIDENCE,
    seed: int = 0,
) -> Estimate:
    """`statistic(*strata)`, which reduces their last axis, with a percentile interval.

    Plain percentile intervals are too narrow for few runs, so the level is raised to undo the
    bootstrap's low variance and to match Student's t (Hesterberg 2015).
    """
    if not 0 < confidence < 1:
        raise InputError(f"confidence must be between 0 and 1, not {confidence!r}")
    value = statistic(*strata)
    sizes = [runs.shape[-1] for runs in strata]
    if min(sizes) < 2:
        return Estimate(value, value * np.nan, value * np.nan)
    widening = np.sqrt(min(sizes) / (min(sizes) - 1))
    quantile = widening * stats.t.ppf((1 + confidence) / 2, sum(sizes) - len(sizes))
    interval = stats.bootstrap(
        tuple(strata),
        # scipy interpolates between resamples, which gives NaN beside an infinite one.
        lambda *samples, axis: np.clip(np.asarray(statistic(*samples), float), -_HUGE, _HUGE),
        n_resamples=_RESAMPLES,
        batch=max(1, _VALUES_AT_ONCE // sum(runs.size for runs in strata)),
        vectorized=True,
        axis=-1,
        confidence_level=min(2 * stats.norm.cdf(quantile) - 1, 1 - 1e-9),
        method="percentile",
        rng=np.random.default_rng(seed),
    ).confidence_interval
    low, high = (np.where(abs(x) > _HUGE**0.5, np.copysign(np.inf, x), x)[()] for x in interval)
    return Estimate(value, low, high)


def aggregate(scores: Scores, statistic: str = "iqm", confidence: float = CONFIDENCE) -> Estimate:
    """The "iqm", "mean" or "median" of the scores.

    The IQM is the mean of the middle half of all runs. Across environments, the mean and the
    median are those of the environments' means.
    """
    function = _STATISTICS[lookup("statistic", statistic, _STATISTICS)]
    return Estimate(*map(float, bootstrap(function, _strata(scores), confidence)))


def iqm_by_row(scores: np.ndarray, confidence: float = CONFIDENCE) -> Estimate:
    """The IQM of each row of `scores [rows, runs]`, in which NaN marks a missing run."""
    packed, counts = np.sort(scores, -1), (~np.isnan(scores)).sum(-1)
    table = np.full((3, len(scores)), np.nan)
    for count in np.unique(counts[counts > 0]):
        rows = np.flatnonzero(counts == count)
        for part in np.array_split(rows, -(-len(rows) // 1000)):
            table[:, part] = bootstrap(_iqm, [packed[part, :count]], confidence)
    return Estimate(*table)


def normalize(scores: Any, low: ArrayLike, high: ArrayLike) -> Any:
    """(score − low) / (high − low), laid out as `scores`, with bounds for each environment."""
    strata = _by_environment(scores)
    # Several bounds make the entries of a series environments; otherwise they are runs.
    is_single = _numbers("low", low).size == _numbers("high", high).size == 1
    named = _environments(scores) if strata or is_single else _labels(scores)
    labelled = [x for x in (named, _labels(low), _labels(high)) if x is not None]
    wanted = labelled[0] if labelled else None
    if wanted is not None and _is_numbering(wanted):  # the bounds must still agree with each other
        wanted = next((x for x in labelled if set(x) != set(wanted) and len(x) > 1), wanted)
    low, high = _aligned("low", low, wanted), _aligned("high", high, wanted)
    array = np.empty(len(strata)) if strata else _numbers("scores", scores)
    if any(x.size > 1 and x.shape != array.shape[-1:] for x in (low, high)):
        raise InputError("low and high must each be a number, or one for each environment")
    if np.any(low == high) or not np.isfinite([*low.ravel(), *high.ravel()]).all():
        raise InputError("low and high are equal or not finite, so the scores have no scale")
    if not strata:
        return _laid_out_as(scores, (array - low) / (high - low))
    lows, highs = (np.broadcast_to(x.ravel(), len(strata)) for x in (low, high))
    scaled = [(runs - a) / (b - a) for runs, a, b in zip(strata, lows, highs, strict=True)]
    return list(map(_laid_out_as, scores, scaled, strict=True))


def probability_of_improvement(
    first: Scores, second: Scores, confidence: float = CONFIDENCE
) -> Estimate:
    """The chance that a run of `first` beats one of `second`, averaged over the environments.

    Ties count a half, which makes it the Mann-Whitney statistic.
    """
    xs, ys = _strata(first), _strata(second)
    if len(xs) != len(ys):
        raise InputError(f"the scores cover {len(xs)} and {len(ys)} environments; they must match")
    names, wanted = _environments(second), _environments(first)
    # The name of a series need not be that of an environment, so only equal names tell.
    are_frames = isinstance(first, pd.DataFrame) and isinstance(second, pd.DataFrame)
    if are_frames or (names is not None and wanted is not None and set(names) == set(wanted)):
        order = _order("second", names, wanted)
        ys = ys if order is None else [ys[place] for place in order]

    def wins(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        n, m = x.shape[-1], y.shape[-1]
        ranks = stats.rankdata(np.concatenate([x, y], -1), axis=-1)
        return (ranks[..., :n].sum(-1) - n * (n + 1) / 2) / (n * m)

    def mean_wins(*strata: np.ndarray) -> np.ndarray:
        return np.mean(list(map(wins, strata[: len(xs)], strata[len(xs) :], strict=True)), 0)

    return Estimate(*map(float, bootstrap(mean_wins, xs + ys, confidence)))


def performance_profile(
    scores: Scores, thresholds: ArrayLike, confidence: float = CONFIDENCE
) -> Estimate:
    """For each threshold, the share of runs above it, averaged over the environments."""
    levels = np.asarray(thresholds, float).reshape(-1, 1)
    above = [(runs > levels).astype(float) for runs in _strata(scores)]
    return bootstrap(_STATISTICS["mean"], above, confidence)


def steps_to_reach(steps: ArrayLike, curves: ArrayLike, score: float) -> np.ndarray:
    """The first step at which each of `curves [..., points]` is at least `score`, or infinity.

    A failed run, which has an infinite point or ends in NaN, never gets there.
    """
    values, times = _numbers("curves", curves), _numbers("steps", steps)
    labels, wanted = _labels(steps), _labels(curves)
    if labels is not None and wanted is not None and set(labels) == set(wanted):
        times = _aligned("steps", steps, wanted)
    try:
        values, times = np.broadcast_arrays(np.atleast_1d(values), times)
    except ValueError as error:
        raise InputError(f"steps {times.shape} do not fit curves {values.shape}") from error
    is_last = times == times.max(-1, keepdims=True)
    failed = (np.isinf(values) | (np.isnan(values) & is_last)).any(-1, keepdims=True)
    return np.where((values >= score) & ~failed, times, np.inf).min(-1)
