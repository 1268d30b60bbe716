"""`pg.tune` beside random search with five times its steps: `python benchmarks/tuning.py`.

Random search trains 50 settings on 3 seeds each, and `tune` gets the steps of 30 runs. Each winner
is scored by its mean over 16 fresh seeds, which differ from search to search. The claim for a pair
is that `tune` gains, over the untrained agent, at least 95% of what random search gains. The
control is the median setting. "Equal steps" is random search with 30 settings on one seed.
"""

import argparse

import numpy as np
from common import header, row

import pgjax as pg

SETTINGS, SEEDS, FRESH, SHARE, BAR = 50, 3, 16, 5, 0.95
_TABULAR = {
    "learning_rate": pg.LogUniform(1e-3, 1),
    "epsilon": pg.LogUniform(1e-3, 1),
    "gamma": pg.Uniform(0.5, 1),
}
# The steps of a run, and the space. None is the default space, with rates from 1e-5 to 0.1.
PAIRS = {
    ("q-learning", "FrozenLake-misc"): (50_000, _TABULAR),
    ("sarsa", "four-by-three"): (5_000, _TABULAR),
    ("ppo", "CartPole-v1"): (20_000, None),
    ("ppo", "Acrobot-v1"): (40_000, None),
    ("a2c", "CartPole-v1"): (50_000, None),
    ("dqn", "CartPole-v1"): (30_000, None),
    ("pqn", "CartPole-v1"): (50_000, None),
}


def space_for(algo: pg.Algorithm) -> dict[str, object]:
    """Every axis a range, as random search crosses listed values."""
    space = pg.default_space(algo) | {"gamma": pg.Uniform(0.9, 0.999)}
    rate = next(axis for axis in space if axis.startswith("learning_rate"))
    return space | {rate: pg.LogUniform(1e-5, 0.1)}


def one_search(name: str, env: str, number: int) -> list[float]:
    """The scores of tune, of both random searches, of the median setting and of no training."""
    steps, space = PAIRS[name, env]
    algo, quiet = pg.preset(name, env, steps), {"progress": False, "evaluations": 1}
    space, fresh = space or space_for(algo), range(1000 * number + 100, 1000 * number + 100 + FRESH)
    runs = SETTINGS * SEEDS // SHARE
    tuned = pg.tune(
        algo, env, space, steps=steps, budget=runs * steps, seeds=fresh, search_seed=number, **quiet
    )
    seeds = range(1000 * number, 1000 * number + SEEDS)
    grid = pg.sweep(algo, env, steps, seeds, space, samples=SETTINGS, search_seed=number, **quiet)
    scores = grid.scores()["score"].to_numpy().reshape(SETTINGS, SEEDS)
    start = tuned.results.to_dataframe(initial=True).query("step == 0")["eval_return"].mean()

    def fresh_score(results: pg.Results) -> float:
        return results.scores()["score"].replace(-np.inf, start).mean()

    found = [fresh_score(tuned.results)]
    for best in (scores.mean(1).argmax(), scores[:runs, 0].argmax()):
        chosen = grid.configuration(list(grid.settings)[best])
        found.append(fresh_score(pg.sweep(*chosen, steps, fresh, **quiet)))
    return [*found, np.median(scores.mean(1)), start]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="keep the pairs that have all of these")
    parser.add_argument("--searches", type=int, default=10)
    parser.add_argument("--first", type=int, default=0, help="the number of the first search")
    options = parser.parse_args()
    scores = "`tune`", "Random search", "Equal steps", "Median setting", "Untrained"
    header("Pair", "Steps", *scores, "`tune` − random search", "Share of its gain")
    for name, env in (x for x in PAIRS if all(word in " ".join(x) for word in options.words)):
        numbers = range(options.first, options.first + options.searches)
        found = np.array([one_search(name, env, number) for number in numbers])
        means, gap = found.mean(0), pg.statistics.paired_difference(found[:, 0], found[:, 1])
        share = (means[0] - means[-1]) / (means[1] - means[-1])
        row(
            f"`{name}`, {env}",
            f"{PAIRS[name, env][0] // 1000}k",
            *(f"{x:.3g}" for x in means),
            "{:.2g} ({:.2g} to {:.2g})".format(*gap),
            f"{share:.0%}" + ", missed" * int(share < BAR),
        )


if __name__ == "__main__":
    main()
