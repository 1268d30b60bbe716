"""Aggregate scores with bootstrap intervals (Agarwal et al. 2021).

`scores` is an array `[runs]` or `[runs, environments]`, or a list with one array of runs for each
environment, which may differ in length. Runs are resampled within their environment. A failed run
scores −∞, or +∞ where lower is better. Where two arguments both label their environments, as data
frames and series do, these are matched by label.
"""

from pgjax.analysis.statistics.aggregates import (
    CONFIDENCE,
    Estimate,
    Scores,
    aggregate,
    bootstrap,
    iqm_by_row,
    normalize,
    performance_profile,
    probability_of_improvement,
    steps_to_reach,
)
from pgjax.analysis.statistics.differences import could_be_best, paired_difference, seeds_needed

__all__ = [
    "CONFIDENCE",
    "Estimate",
    "Scores",
    "aggregate",
    "bootstrap",
    "could_be_best",
    "iqm_by_row",
    "normalize",
    "paired_difference",
    "performance_profile",
    "probability_of_improvement",
    "seeds_needed",
    "steps_to_reach",
]
