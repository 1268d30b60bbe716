"""Choosing among settings, and scoring the choice on seeds that had no part in it.

`scores [settings, seeds]` holds −∞ for a failed run and NaN for one that does not exist.
"""

import numpy as np

# The two halves' scores are correlated, and a half may choose another setting than all seeds do.
# At this level, intervals cover the chosen setting's true score about 95% of the time.
CONFIDENCE = 0.99


def iqms(scores: np.ndarray) -> np.ndarray:
    """Each row's interquartile mean; NaN if it has no run."""
    counts = (~np.isnan(scores)).sum(-1, keepdims=True)
    rank, cut = np.arange(scores.shape[-1]), counts // 4
    middle = (rank >= cut) & (rank < counts - cut)
    with np.errstate(invalid="ignore"):
        return np.where(middle, np.sort(scores, -1), 0).sum(-1) / middle.sum(-1)


def best_first(scores: np.ndarray) -> np.ndarray:
    """The rows by falling IQM; if equal, by their share of failures, and then by their mean."""
    finite = np.isfinite(scores)
    with np.errstate(invalid="ignore"):
        failed = np.isneginf(scores).sum(-1) / (~np.isnan(scores)).sum(-1)
        mean = np.where(finite, scores, 0).sum(-1) / finite.sum(-1)
    return np.lexsort((-mean, failed, -iqms(scores)))


def cross_validate(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows from best to worst, and for each place and seed the row whose run scores it.

    Each half of the seeds is scored by the order that the other half gives. Rows that lack a run
    in one half come last, and their places have −1, as nothing can score them.
    """
    exists = ~np.isnan(scores)
    second = np.cumsum(exists.any(0)) % 2 == 0
    in_both = exists[:, second].any(1) & exists[:, ~second].any(1)
    order = best_first(scores)
    order = order[np.argsort(~in_both[order], kind="stable")]
    rows, scoring = np.flatnonzero(in_both), np.full(scores.shape, -1)
    for half in (second, ~second):
        scoring[: len(rows), half] = rows[best_first(scores[rows][:, ~half]), None]
    return order, scoring
