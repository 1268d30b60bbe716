"""The control for a learning claim: the same agent before it has learnt anything."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import pandas as pd

import pgjax as pg


def untrained(
    algo: pg.Algorithm,
    env: Any,
    seeds: Iterable[int],
    episodes: int = 32,
    metrics: Callable[..., dict[str, Any]] | None = None,
) -> pd.DataFrame:
    """A row for each seed, with its `metrics` and, given any `episodes`, its `eval_return`."""
    env, rows = pg.make(env), []
    for seed in seeds:
        init_key, play_key = jax.random.split(jax.random.key(seed))
        state = algo.init(init_key, env)
        row = dict(metrics(algo, state, env)) if metrics else {}
        if episodes:
            row["eval_return"] = pg.evaluate(algo, state, env, play_key, episodes).mean()
        rows.append({name: float(value) for name, value in row.items()})
    return pd.DataFrame(rows)
