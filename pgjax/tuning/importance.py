"""Which axes mattered in a search."""

from collections.abc import Sequence

import numpy as np

from pgjax.core.deferred import pd, stats

_BINS = 4


def importances(trials: pd.DataFrame, axes: Sequence[str]) -> pd.DataFrame:
    """For each axis, the share ε² of the variance in the trials' ranks that it explains.

    Numbers go in four groups. What chance alone would explain is taken off, and `p_value` is that
    of the Kruskal-Wallis test. A trial that was stopped ranks below those that went further.
    """
    merit = trials.groupby(["share_trained", "scaled_score"]).ngroup()
    rows = []
    for axis in axes:
        values = trials[axis]
        is_binned = pd.api.types.is_numeric_dtype(values) and values.nunique() > 2 * _BINS
        labels = pd.qcut(values, _BINS, labels=False, duplicates="drop") if is_binned else values
        groups = [x.to_numpy() for _, x in merit.groupby(labels.astype(str))]
        share, p_value = 0.0, np.nan
        if 1 < len(groups) < len(trials) and merit.nunique() > 1:
            statistic, p_value = stats.kruskal(*groups)
            share = max(0, (statistic - len(groups) + 1) / (len(trials) - len(groups)))
        rows.append({"axis": axis, "importance": float(share), "p_value": float(p_value)})
    return pd.DataFrame(rows).sort_values("importance", ascending=False, ignore_index=True)
