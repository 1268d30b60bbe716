"""Each registered algorithm through `pg.sweep`, beside a plain `jit(vmap(loop))` of its own step.

No peer has most of them. The baseline shares pgjax's update, keys and layers and logs nothing, so
the ratio is what chunks, threads and single kernels add. `python benchmarks/every_algorithm.py
[NAME ...]` runs the class defaults on the first environment that suits them. Those that need
demonstrations are left out.
"""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import pgjax as pg

SEEDS = 16
SECONDS = 0.4
ENVIRONMENTS = ("CartPole-v1", "Pendulum-v1", "garnet")


def environment_for(algo: pg.Algorithm) -> pg.Env | None:
    for env in map(pg.make, ENVIRONMENTS):
        try:
            algo.check_env(env)
        except pg.InputError:
            continue
        return env
    return None


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    begun = time.perf_counter()
    return function(*arguments), time.perf_counter() - begun


def compare(algo: pg.Algorithm, env: pg.Env) -> tuple[float, float, float, float]:
    """The compile seconds and the steps a second of both, at a budget that takes a while."""

    def swept(steps: int) -> int:
        return int(pg.sweep(algo, env, steps, SEEDS, evaluations=0).scores()["step"].sum())

    def one_run(key: jax.Array, iterations: int) -> Any:
        return jax.lax.fori_loop(
            0, iterations, lambda _, s: algo.step(s, env)[0], algo.init(key, env)
        )

    keys, plain = jax.random.split(jax.random.key(0), SEEDS), jax.jit(jax.vmap(one_run, (0, None)))

    def looped(iterations: int) -> int:
        return int(np.asarray(jax.block_until_ready(plain(keys, iterations)).steps).sum())

    figures = []
    for run in (swept, looped):
        budget, seconds = 1, 0.0
        figures.append(timed(run, budget)[1])
        while seconds < SECONDS:
            # A sweep's fixed cost hides its rate at first, so the budget grows by at most 30 times.
            budget = int(budget * min(30, 3 * SECONDS / max(seconds, 1e-3)))
            steps, seconds = timed(run, budget)
        figures.append(steps / seconds)
    return tuple(figures)


def main() -> None:
    print("| Algorithm | Environment | Steps/s | Plain | Ratio | Compile, s |\n" + "|---" * 6 + "|")
    ratios = []
    for name in sys.argv[1:] or pg.algorithm_names():
        algo = pg.algorithm(name)
        if (env := environment_for(algo)) is None:
            continue
        compile_ours, ours, compile_plain, plain = compare(algo, env)
        ratios.append(ours / plain)
        print(
            f"| `{name}` | {env.name} | {ours / 1000:,.0f}k | {plain / 1000:,.0f}k "
            f"| {ratios[-1]:.1f} | {compile_ours:.1f} / {compile_plain:.1f} |",
            flush=True,
        )
    print(f"\nGeometric mean of the ratios: {statistics.geometric_mean(ratios):.1f}")


if __name__ == "__main__":
    main()
