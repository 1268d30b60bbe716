"""Whether one method's runs score above another's, and how many seeds it would take to tell."""

import bisect
import math
import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from pgjax.analysis.statistics.aggregates import CONFIDENCE, Estimate, aggregate
from pgjax.core.deferred import stats
from pgjax.core.errors import InputError

_MOST_SEEDS = 10**6
_FEWEST_TO_TRIM = 8


def paired_difference(
    first: ArrayLike, second: ArrayLike, confidence: float = CONFIDENCE
) -> Estimate:
    """The mean of `first − second` over runs `[runs]` that share their seeds, with a t interval.

    A failed run makes it infinite or NaN, and leaves it without an interval.
    """
    first, second = np.asarray(first, float), np.asarray(second, float)
    if first.ndim != 1 or first.shape != second.shape or not first.size:
        raise InputError(
            f"paired scores need one shape [runs], not {first.shape} and {second.shape}"
        )
    with np.errstate(invalid="ignore"):
        gaps = first - second
        mean = float(gaps.mean())
    if len(gaps) < 2 or not math.isfinite(mean):
        return Estimate(mean, math.nan, math.nan)
    margin = (
        float(stats.t.ppf((1 + confidence) / 2, len(gaps) - 1) * gaps.std(ddof=1))
        / len(gaps) ** 0.5
    )
    return Estimate(mean, mean - margin, mean + margin)


def unpaired_difference(first: np.ndarray, second: np.ndarray, confidence: float) -> Estimate:
    """The difference of two means, with Welch's interval."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        test = stats.ttest_ind(first, second, equal_var=False)
        return Estimate(
            float(first.mean() - second.mean()), *map(float, test.confidence_interval(confidence))
        )


def seeds_needed(
    difference: float, spread: float, power: float = 0.8, confidence: float = CONFIDENCE
) -> float:
    """The pairs of runs with which a two-sided t test finds a true `difference` this often.

    `spread` is the standard deviation of one pair's difference. Past a million, it is infinite.
    """
    if not (0 < power < 1 and 0 < confidence < 1) or spread < 0:
        raise InputError("power and confidence must be between 0 and 1, and spread at least 0")
    if not math.isfinite(difference + spread):
        return math.nan

    def is_enough(count: int) -> bool:
        shift = abs(difference) * math.sqrt(count)
        critical = stats.t.ppf((1 + confidence) / 2, count - 1)
        return shift > 1000 * spread or bool(
            spread and stats.nct.sf(critical, count - 1, shift / spread) >= power
        )

    count = bisect.bisect_left(range(_MOST_SEEDS), True, lo=2, key=is_enough)
    return count if count < _MOST_SEEDS else math.inf


def could_be_best(scores: Sequence[np.ndarray], confidence: float = CONFIDENCE) -> np.ndarray:
    """For each method's runs, whether no other has a significantly higher IQM.

    Yuen's test for trimmed means is made one-sided against each of the k − 1 others, at the level
    (1 − confidence) / (k − 1). So the truly best is among those kept with that confidence.
    Trimming would leave fewer than eight runs no power, so without failures they get Welch's test.
    """
    middles = [aggregate(runs).value for runs in scores]
    level = (1 - confidence) / max(len(scores) - 1, 1)

    def beats(one: int, other: int) -> bool:
        if not middles[one] > middles[other]:
            return False
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            pair = [np.maximum(scores[x], -1e150) for x in (one, other)]
            is_few = min(map(len, pair)) < _FEWEST_TO_TRIM and min(map(min, pair)) > -1e150
            trim = 0 if is_few else 0.25
            test = stats.ttest_ind(*pair, equal_var=False, trim=trim, alternative="greater")
        return bool(test.pvalue < level)

    places = range(len(scores))
    return np.array([middles[x] > -np.inf and not any(beats(y, x) for y in places) for x in places])
