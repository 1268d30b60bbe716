"""Tabular Q-learning: pgjax through `sweep`, beside a plain NumPy loop and plain JAX.

    python benchmarks/tabular_baselines.py [--seeds 256] [--steps 200000] [--repeats 3]

All three learn cliff walking with the same settings, break ties at random, cut episodes at the
same limit, and report the mean return of their training episodes. The NumPy loop can use only
one core, and its rate is measured on two seeds. Plain JAX is timed as one call, and also with its
seeds shared among a thread for each core.
"""

import argparse
import os
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from common import timed
from rich.console import Console
from rich.table import Table

import pgjax as pg

ALPHA, GAMMA, EPSILON = 0.5, 0.99, 0.1


class Timing(NamedTuple):
    steps_per_second: float
    compile_seconds: float
    train_return: float


def lookup_tables(mdp: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """Cliff walking is deterministic, so the baselines need no draw for its steps."""
    return mdp.successors[..., 0], mdp.rewards, mdp.terminal, int(mdp.start.argmax())


def numpy_loop(mdp: Any, seed: int, steps: int) -> float:
    successors, rewards, terminal, start = lookup_tables(mdp)
    rng, q = np.random.default_rng(seed), np.zeros(rewards.shape)
    state, length, total, episodes = start, 0, 0.0, 0
    for _ in range(steps):
        if rng.random() < EPSILON:
            action = rng.integers(q.shape[1])
        else:
            best = np.flatnonzero(q[state] == q[state].max())
            action = best[0] if len(best) == 1 else rng.choice(best)
        successor, reward = successors[state, action], rewards[state, action]
        target = reward if terminal[successor] else reward + GAMMA * q[successor].max()
        q[state, action] += ALPHA * (target - q[state, action])
        state, length, total = successor, length + 1, total + reward
        if terminal[successor] or length == mdp.max_steps:
            state, length, episodes = start, 0, episodes + 1
    return total / episodes


def plain_jax(mdp: Any, steps: int) -> Callable[[jax.Array], jax.Array]:
    successors, rewards, terminal, start = map(jnp.asarray, lookup_tables(mdp))

    def step(carry: Any, _: None) -> tuple[Any, None]:
        key, q, state, length, total, episodes = carry
        key, explore_key, tie_key = jax.random.split(key, 3)
        allowed = (q[state] == q[state].max()) | (jax.random.uniform(explore_key) < EPSILON)
        action = jnp.argmax(jnp.where(allowed, jax.random.uniform(tie_key, allowed.shape), -1))
        successor, reward = successors[state, action], rewards[state, action]
        target = reward + GAMMA * jnp.where(terminal[successor], 0, q[successor].max())
        q = q.at[state, action].add(ALPHA * (target - q[state, action]))
        done = terminal[successor] | (length + 1 == mdp.max_steps)
        state, length = jnp.where(done, start, successor), jnp.where(done, 0, length + 1)
        return (key, q, state, length, total + reward, episodes + done), None

    def run(key: jax.Array) -> jax.Array:
        first = key, jnp.zeros(rewards.shape), start, 0, 0.0, 0
        *_, total, episodes = jax.lax.scan(step, first, length=steps)[0]
        return total / episodes

    return jax.jit(jax.vmap(run))


def repeated(work: Callable[[], Any], repeats: int) -> tuple[Any, float]:
    """The last result, and the median of the seconds taken."""
    results, seconds = zip(*(timed(work) for _ in range(repeats)), strict=True)
    return results[-1], statistics.median(seconds)


def time_numpy(mdp: Any, steps: int, repeats: int) -> Timing:
    returns, seconds = repeated(
        lambda: [numpy_loop(mdp, seed, steps) for seed in range(2)], repeats
    )
    return Timing(2 * steps / seconds, 0.0, float(np.mean(returns)))


def time_plain_jax(mdp: Any, seeds: int, steps: int, repeats: int, threads: int) -> Timing:
    shares = list(jax.random.split(jax.random.key(0), (threads, -(-seeds // threads))))
    compiled, compiling = timed(lambda: plain_jax(mdp, steps).lower(shares[0]).compile())
    with ThreadPoolExecutor(threads) as pool:
        returns, seconds = repeated(
            lambda: np.array(list(pool.map(lambda keys: np.array(compiled(keys)), shares))), repeats
        )
    return Timing(returns.size * steps / seconds, compiling, float(returns.mean()))


def time_pgjax(mdp: Any, seeds: int, steps: int, repeats: int) -> Timing:
    algo = pg.QLearning(learning_rate=ALPHA, gamma=GAMMA, epsilon=EPSILON)

    def sweep(steps: int) -> Any:
        return pg.sweep(algo, mdp, steps, seeds, evaluations=0, progress=False)

    _, compiling = timed(sweep, 10)
    results, seconds = repeated(lambda: sweep(steps), repeats)
    log = results.to_dataframe()
    score = (log.train_return * log.episodes).sum() / log.episodes.sum()
    return Timing(seeds * steps / seconds, compiling, score)


def measure(seeds: int = 256, steps: int = 200_000, repeats: int = 3) -> dict[str, Timing]:
    """Each contender on cliff walking; pgjax comes first."""
    cliff, cores = pg.make("cliff-walking"), len(os.sched_getaffinity(0))
    return {
        "pgjax": time_pgjax(cliff, seeds, steps, repeats),
        "NumPy loop": time_numpy(cliff, steps, repeats),
        "jit(vmap(scan))": time_plain_jax(cliff, seeds, steps, repeats, 1),
        f"the same on {cores} threads": time_plain_jax(cliff, seeds, steps, repeats, cores),
    }


def measure_scaling(seeds: int = 256, steps: int = 200_000, repeats: int = 3) -> dict[str, Timing]:
    """pgjax on a small and a large random MDP."""
    return {
        f"{states:,} states": time_pgjax(pg.make("garnet", states=states), seeds, steps, repeats)
        for states in (50, 5000)
    }


def show(title: str, timings: dict[str, Timing]) -> None:
    table = Table("", "steps/s", "first row ÷ this", "compile s", "train return", title=title)
    first = next(iter(timings.values())).steps_per_second
    for name, (speed, compiling, score) in timings.items():
        table.add_row(
            name, f"{speed:,.0f}", f"{first / speed:.2f}", f"{compiling:.1f}", f"{score:.1f}"
        )
    Console().print(table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for flag, default in (("--seeds", 256), ("--steps", 200_000), ("--repeats", 3)):
        parser.add_argument(flag, type=int, default=default)
    parser.add_argument("--only", choices=("baselines", "scaling"))
    options = parser.parse_args()
    sizes = options.seeds, options.steps, options.repeats
    if options.only != "scaling":
        show("Q-learning on cliff walking", measure(*sizes))
    if options.only != "baselines":
        show("Q-learning on Garnets", measure_scaling(*sizes))
