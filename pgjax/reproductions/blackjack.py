"""Sutton and Barto, figures 5.1 to 5.3: Monte Carlo methods at blackjack.

The book's value of a usable ace, 13 and a dealer's 2 is a mean of 10⁸ games, good to about 10⁻⁴.
"""

import jax
import numpy as np

import pgjax as pg
from pgjax.reproductions import kit

EPISODES, RUNS, SAMPLED_RUNS, SAMPLED_EPISODES = 500_000, 8, 3000, 100
STATES, SOFT_13_AGAINST_2 = np.arange(200), 111
SUMS = 12 + np.arange(203) // 10 % 10
CAUTIOUS = (SUMS < 20).astype(int)
# Figure 5.2: the least sum to stick at against A, 2, …, 10, without and with a usable ace.
STICKS_AT = [[17, 13, 13, 12, 12, 12, 17, 17, 17, 17], [19, 18, 18, 18, 18, 18, 18, 18, 19, 19]]


def trained(algo: pg.Algorithm, env: pg.Env) -> np.ndarray:
    """Each run's table, after `EPISODES`."""
    counted = pg.PerEpisode(algo)
    results = kit.logged(counted, env, EPISODES, RUNS, 1)
    return np.array([counted.unwrapped(results.agent(seed)[1])[1].params for seed in range(RUNS)])


def sampled_errors(game: pg.FiniteMDP, truth: float) -> dict[str, np.ndarray]:
    """Squared errors `[runs, episodes]` of importance sampling from random play."""
    random, env = pg.DirectUtility(), game.with_params(start=np.eye(203)[SOFT_13_AGAINST_2])
    key, shape = jax.random.key(0), (SAMPLED_RUNS, SAMPLED_EPISODES)
    steps = pg.record(random, random.init(key, env), env, key, SAMPLED_RUNS * SAMPLED_EPISODES)
    ends = np.flatnonzero(steps.terminated)
    ratios = np.multiply.reduceat(
        2.0 * (steps.action == CAUTIOUS[steps.obs]), np.append(0, ends[:-1] + 1)
    )
    total, weight = (x.reshape(shape).cumsum(1) for x in (ratios * steps.reward[ends], ratios))
    return {
        "Ordinary": (total / np.arange(1, SAMPLED_EPISODES + 1) - truth) ** 2,
        "Weighted": (total / np.maximum(weight, 1) - truth) ** 2,
    }


def run() -> kit.Outcome:
    game = pg.make("blackjack")
    best, cautious = pg.exact.solve(game, 1.0), pg.exact.evaluate(game, CAUTIOUS, 1.0)
    books = SUMS[:200] < np.array(STICKS_AT)[STATES // 100, STATES % 10]
    predicted = trained(pg.DirectUtility(target_policy=CAUTIOUS, first_visit=True, gamma=1), game)[
        :, :200
    ]
    learned = trained(pg.MCControl(epsilon=0, exploring_starts=True, gamma=1), game).argmax(-1)
    errors = sampled_errors(game, float(cautious[SOFT_13_AGAINST_2]))

    def rms(values: np.ndarray) -> np.ndarray:
        return np.sqrt(np.mean((values - cautious[:200]) ** 2, -1))

    def loss(policy: np.ndarray) -> float:
        return best.values @ game.start - pg.exact.expected_return(game, policy, 1.0)

    claims = [
        kit.below(
            "Figure 5.1: RMS error of first-visit prediction",
            0.05,
            rms(predicted),
            source=kit.COMPUTED,
            controls={"untrained": rms(np.zeros(200))},
        ),
        kit.below(
            "Figure 5.2: states in which the book's policy is not optimal",
            1,
            (books != best.policy[:200]).sum(),
            source=kit.PUBLISHED,
        ),
        kit.below(
            "Figure 5.2: loss for each game after exploring starts",
            0.005,
            list(map(loss, learned)),
            source=kit.COMPUTED,
            controls={"sticking from 20": loss(CAUTIOUS)},
        ),
        kit.near(
            "Figure 5.3: the state's value",
            -0.27726,
            cautious[SOFT_13_AGAINST_2],
            2e-4,
            source=kit.PUBLISHED,
        ),
        kit.above(
            "Figure 5.3: ordinary less weighted squared error, first 100 games",
            0,
            (errors["Ordinary"] - errors["Weighted"]).mean(1),
            source=kit.PUBLISHED,
        ),
    ]
    cards = {"xlabel": "Dealer's card", "ylabel": "Player's sum"}
    figure, axes = kit.figure(
        {"title": "Value of sticking from 20, no usable ace"} | cards,
        {"title": "Share of runs that hit, no usable ace"} | cards,
        {"title": "Share of runs that hit, usable ace"} | cards,
        {"xlabel": "Games", "ylabel": "Mean squared error", "xscale": "log", "yscale": "log"},
    )
    tables = predicted.mean(0)[:100], *learned.mean(0)[:200].reshape(2, 100)
    for ax, table in zip(axes, tables, strict=False):
        figure.colorbar(ax.pcolormesh(range(1, 11), range(12, 22), table.reshape(10, 10)), ax=ax)
    kit.lines(
        axes[-1], np.arange(1, SAMPLED_EPISODES + 1), errors, (x.mean(0) for x in errors.values())
    )
    return kit.Outcome(claims, figure)
