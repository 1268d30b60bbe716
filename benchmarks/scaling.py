"""Time and memory at ten times each size: `python benchmarks/scaling.py`."""

import json
import sys
from collections.abc import Callable

import jax
from common import header, in_new_process, peak_megabytes, row, timed

import pgjax as pg

BASE = {
    "ppo": {"steps": 100_000, "seeds": 4},
    "dqn": {"steps": 100_000, "seeds": 4, "buffer_size": 100_000},
    "q-learning": {"steps": 200_000, "seeds": 100},
    "tune": {"trials": 30},
}


def searched(trials: int, steps: int = 20_000) -> None:
    """A search whose budget is that of so many whole runs."""
    space = {"learning_rate": pg.LogUniform(1e-4, 1e-1), "gae_lambda": pg.Uniform(0.5, 1)}
    algo = pg.preset("ppo", "CartPole-v1", steps)
    pg.tune(algo, "CartPole-v1", space, steps=steps, budget=trials * steps, seeds=2)


def measure(name: str, grown: str) -> tuple[float, float]:
    """Seconds without compilation, and peak memory, with one size ten times its base."""
    sizes = {size: value * (10 if size == grown else 1) for size, value in BASE[name].items()}
    if name == "tune":
        searched(4)
        return timed(searched, sizes["trials"])[1], peak_megabytes()
    steps, seeds = sizes.pop("steps"), sizes.pop("seeds")
    algo, env = pg.algorithm(name, **sizes), "garnet" if name == "q-learning" else "CartPole-v1"
    pg.sweep(algo, env, 1, seeds)
    return timed(pg.sweep, algo, env, steps, seeds)[1], peak_megabytes()


def loop(buffer_size: int, calls: int = 5000) -> list[float]:
    """Microseconds for each `step` of a Python loop, and under a `jit` that copies the buffer."""
    algo, env = pg.DQN(buffer_size=buffer_size, learning_starts=1), pg.make("CartPole-v1")

    def seconds(step: Callable[..., tuple], count: int) -> float:
        def run() -> None:
            state = algo.init(jax.random.key(0), env)
            for _ in range(count):
                state, _ = step(state, env)
            jax.block_until_ready(state)

        return min(timed(run)[1] for _ in range(2)) / count

    return [1e6 * seconds(algo.step, calls), 1e6 * seconds(jax.jit(algo.step), calls // 50)]


def loops() -> None:
    header("`buffer_size`", "A `step`, µs", "Copying the buffer, µs")
    for size in 10**3, 10**4, 10**5, 10**6, 10**7:
        row(f"{size:,}", *(f"{x:,.0f}" for x in loop(size)))


def main() -> None:
    loops()
    header("Algorithm", "Ten times", "Seconds", "Factor", "Peak MB")
    for name, sizes in BASE.items():
        before, small = in_new_process("scaling.py", name, "nothing")
        for size, value in sizes.items():
            after, large = in_new_process("scaling.py", name, size)
            cells = f"{before:.1f} → {after:.1f}", f"{after / before:.1f}"
            row(f"`{name}`", f"{value:,} {size}", *cells, f"{small:.0f} → {large:.0f}")


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:]))) if sys.argv[1:] else main()
