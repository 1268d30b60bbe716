"""The one training loop, as pure functions of a single run.

A run is cut into segments, each of which ends in a row of the log.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from pgjax.algorithms.base import Algorithm
from pgjax.core import checks, text
from pgjax.core.counter import Counter
from pgjax.core.env import Env
from pgjax.core.errors import InputError
from pgjax.core.state import Metrics, TrainState, mean_or_nan
from pgjax.ops.control import in_any_run, while_loop
from pgjax.ops.sums import compensated_add
from pgjax.training.evaluate import evaluate

MAX_EVALUATIONS = 100_000
MAX_METRICS = 100_000
_ROWS_WITHOUT_EVALUATION = 10
_RESERVED = ("", "step", "eval_return", "diverged", "seed", "setting", "row", "algorithm", "env")
_EPISODE_MEANS = ("train_return", "episode_length")

MetricsFunction = Callable[[Algorithm, Any, Env], Metrics]


@dataclasses.dataclass(frozen=True)
class Logging:
    """How often a run is logged, and what is measured each time."""

    evaluations: int = 10
    episodes: int = 16
    greedy: bool = False
    metrics: MetricsFunction | None = None

    def __post_init__(self) -> None:
        for name, check in (
            ("evaluations", checks.whole(0, MAX_EVALUATIONS)),
            ("episodes", checks.count),
            ("greedy", checks.boolean),
            ("metrics", checks.optional(checks.function)),
        ):
            object.__setattr__(self, name, check(name, getattr(self, name)))

    def record(self) -> dict[str, object]:
        """The fields as results store them."""
        return vars(self) | {"metrics": self.metrics and text.brief(self.metrics)}

    @property
    def rows(self) -> int:
        """The length of a run's log."""
        return self.evaluations or _ROWS_WITHOUT_EVALUATION

    def marks(self, steps: int) -> list[int]:
        """The step counts at which the segments end."""
        return [-(-steps * row // self.rows) for row in range(1, self.rows + 1)]


class Totals(struct.PyTreeNode):
    """A segment's sums: `[2, M]`, the weighted values of each metric and then their weights.

    Summation is compensated (Kahan 1965), as plain float32 would stall after 2²⁴ iterations.
    """

    names: tuple[str, ...] = struct.field(pytree_node=False)
    sums: jax.Array | np.ndarray
    excess: jax.Array | np.ndarray

    @classmethod
    def zeros(cls, algo: Algorithm, state: TrainState, env: Env) -> Self:
        metrics = jax.eval_shape(type(algo).step, algo, state, env)[1]
        for name, metric in metrics.items():
            if metric.shape:
                raise InputError(f"metric {name!r} has shape {metric.shape}; it must be a scalar")
        names = tuple(sorted(set(metrics) - set(jax.eval_shape(type(algo).rates, algo, state))))
        zeros = np.zeros((2, len(names)), np.float32)
        return cls(names, zeros, zeros)

    def add(self, metrics: Metrics, steps: jax.Array) -> Self:
        """The totals after an iteration of so many steps."""

        def weight(name: str) -> jax.Array | int:
            if name in _EPISODE_MEANS or name.startswith("final/"):
                return metrics["episodes"]
            return steps if name.startswith("info/") else 1

        values = jnp.array([metrics[name] for name in self.names], np.float32)
        weights = jnp.array([jnp.float32(weight(name)) for name in self.names])
        term = jnp.where(jnp.isnan(values), 0, jnp.stack([values * weights, weights]))
        sums, excess = compensated_add(jnp.asarray(self.sums), jnp.asarray(self.excess), term)
        return self.replace(sums=sums, excess=excess)

    def means(self) -> Metrics:
        """Each metric's mean, NaN if it was never reported; for `episodes`, the total."""
        sums, weights = self.sums
        means = dict(zip(self.names, mean_or_nan(sums, weights), strict=True))
        return means | {"episodes": sums[self.names.index("episodes")]}


def advance[State: TrainState](
    algo: Algorithm,
    env: Env,
    state: State,
    totals: Totals,
    target: Counter,
    limit: int | None = None,
) -> tuple[State, Totals]:
    """Take whole iterations until `target` steps are reached.

    Given a `limit` on their number, the loop can be differentiated.
    """

    def unfinished(carry: tuple[State, Totals]) -> jax.Array:
        behind = carry[0].steps.below(target)
        return behind if algo.steps_per_iteration() is None else in_any_run(behind)

    def iterate(carry: tuple[State, Totals]) -> tuple[State, Totals]:
        state, metrics = algo.step(carry[0], env)
        return state, carry[1].add(metrics, state.steps.low - carry[0].steps.low)

    if limit is None:
        state, totals = jax.lax.while_loop(unfinished, iterate, (state, totals))
    else:
        state, totals = while_loop(unfinished, iterate, (state, totals), limit)
    return state.replace(surplus=state.steps.low - target.low), totals


def measure(
    algo: Algorithm, env: Env, state: TrainState, totals: Totals, logging: Logging
) -> Metrics:
    """The log's row at the end of a segment, less its step count. The state is only read."""
    row = totals.means() | algo.rates(state)
    diverged = algo.diverged(state)
    score = jnp.float32(jnp.nan)
    if logging.evaluations and logging.episodes:
        key = jax.random.fold_in(state.key, 0)
        score = evaluate(algo, state, env, key, logging.episodes, logging.greedy).mean()
        diverged |= ~jnp.isfinite(score)
    row |= _checked(logging.metrics(algo, state, env)) if logging.metrics else {}
    return row | {"eval_return": jnp.where(diverged, jnp.nan, score), "diverged": diverged}


def _checked(metrics: object) -> Metrics:
    if not isinstance(metrics, Mapping) or len(metrics) > MAX_METRICS:
        raise InputError(f"metrics must return a dict of at most {MAX_METRICS:,} named values")
    for name in metrics:
        if not isinstance(name, str) or name in _RESERVED:
            raise InputError(f"metrics cannot give a value the name {name!r}; choose another")
    return dict(metrics)
