"""Do the settings that are chosen from spaces learn? `python benchmarks/default_settings.py`.

Every gymnax environment is tried with each deep learner that suits it and has no preset for it.
The claim for a row: every trained seed scores above every untrained one. If training did nothing,
that would happen once in 70 rows with four seeds, and once in 20 with three. Words such as "dqn" or
"MinAtar" choose rows. Try changes to the settings with `--first-seed 100`.
"""

import argparse

import gymnax
import jax
import numpy as np
from common import header, row

import pgjax as pg
from pgjax.experiments.presets import tables

ALGORITHMS = "ppo", "dqn", "pqn", "sac", "td3"
ENVS = [name for name in gymnax.registered_envs if name != "MNISTBandit-bsuite"]  # it downloads


def untrained_scores(algo: pg.Algorithm, env: pg.Env, seeds: range, episodes: int) -> np.ndarray:
    @jax.jit
    def score(key: jax.Array) -> jax.Array:
        return pg.evaluate(algo, algo.init(key, env), env, key, episodes).mean()

    return np.array([score(jax.random.key(seed)) for seed in seeds])


def spread(scores: np.ndarray) -> str:
    mean, low, high = (float(f"{x:.3g}") for x in (scores.mean(), scores.min(), scores.max()))
    return f"{mean:g} ({low:g} to {high:g})"


def measure(name: str, env: pg.Env, first_seed: int) -> None:
    convolves = isinstance(pg.preset(name, env).network, pg.CNN)
    steps = 10_000 if name in ("sac", "td3") else 30_000 if convolves else 100_000
    seeds = range(first_seed, first_seed + (3 if convolves else 4))
    episodes = 64 if convolves else 256
    results = pg.sweep(name, env, steps, seeds, evaluations=1, episodes=episodes, progress=False)
    trained = results.scores()["score"].to_numpy()
    untrained = untrained_scores(pg.preset(name, env, steps), env, seeds, episodes)
    spreads = map(spread, (untrained, trained))
    learns = trained.min() > untrained.max()
    row(env.name, f"`{name}`", f"{steps // 1000}k", *spreads, "yes" if learns else "**no**")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="keep the rows that have all of these")
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    header("Environment", "Algorithm", "Steps", "Untrained", "Trained", "Learns")
    for env in map(pg.make, ENVS):
        for name in ALGORITHMS:
            suits = isinstance(env.spec.action, pg.algorithm(name).action_spaces)
            wanted = all(word in f"{env.name} {name}" for word in options.words)
            if suits and wanted and env.name not in tables(name):
                measure(name, env, options.first_seed)


if __name__ == "__main__":
    main()
