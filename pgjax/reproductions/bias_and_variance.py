"""Sutton and Barto, chapter 13: λ trades bias for variance, and a baseline only lowers variance.

The uniform policy on the 4×3 world, with a critic that has learnt a little, and with none.
"""

import jax
import numpy as np

import pgjax as pg
from pgjax.analysis.gradients import Measured
from pgjax.reproductions import kit

LAMBDAS = [0.0, 0.2, 0.4, 0.6, 0.8, 0.9, 1.0]
SAMPLES = 20_000


def run() -> kit.Outcome:
    world, key = pg.make("four-by-three", step_reward=-0.3, max_steps=400), jax.random.key(0)
    algo = pg.algorithm("forward-ac", network=pg.Linear(), gamma=0.9, optimizer="sgd")
    algo = algo.replace(learning_rate=0, critic_learning_rate=0.01, critic_lambda=0.0)
    critics = {"Rough critic": pg.train(algo, world, key, 10_000, evaluations=0)[0]}
    critics["No critic"] = algo.init(key, world)
    rough, none = found = [
        [
            pg.gradient_diagnostics(algo.replace(actor_lambda=x), state, world, key, SAMPLES)
            for x in LAMBDAS
        ]
        for state in critics.values()
    ]

    def p_value(measured: pg.GradientDiagnostics) -> float:
        assert measured.p_value is not None  # the world is finite
        return measured.p_value

    def interval(measured: Measured | None) -> kit.Estimate:
        assert measured is not None
        return kit.Estimate(*(measured.value + np.array([0, -2, 2]) * measured.error))

    backwards = jax.tree.map(np.negative, critics["Rough critic"].params["critic"])
    misled = critics["Rough critic"].replace(
        params=critics["Rough critic"].params | {"critic": backwards}
    )
    junk = pg.gradient_diagnostics(algo.replace(actor_lambda=1.0), misled, world, key, SAMPLES)
    claims = [
        kit.above(
            "p-value for no bias at λ = 1",
            0.01,
            p_value(rough[-1]),
            source=kit.COMPUTED,
            controls={"λ = 0": p_value(rough[0])},
        ),
        kit.above(
            "The same without a baseline",
            0.01,
            p_value(none[-1]),
            source=kit.COMPUTED,
            controls={"λ = 0": p_value(none[0])},
        ),
        kit.below(
            "p-value for no bias at λ = 0",
            1e-6,
            p_value(rough[0]),
            source=kit.COMPUTED,
            controls={"λ = 1": p_value(rough[-1])},
        ),
        kit.below(
            "Variance at λ = 0",
            rough[-1].variance.value,
            interval(rough[0].variance),
            "(at λ = 1)",
            source=kit.COMPUTED,
            controls={"plain Monte Carlo": interval(none[-1].variance)},
        ),
        kit.below(
            "Variance at λ = 1",
            none[-1].variance.value,
            interval(rough[-1].variance),
            "(no baseline)",
            source=kit.COMPUTED,
            controls={"the critic negated": interval(junk.variance)},
        ),
    ]
    figure, axes = kit.figure(*({"xlabel": "λ", "ylabel": x} for x in ("Bias", "Variance")))
    for ax, quantity in zip(axes, ("bias", "variance"), strict=True):
        bands = [np.transpose([interval(getattr(x, quantity)) for x in row]) for row in found]
        kit.lines(ax, LAMBDAS, critics, [kit.Estimate(*band) for band in bands], marker="o")
    return kit.Outcome(claims, figure)
