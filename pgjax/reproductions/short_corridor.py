"""Sutton and Barto, example 13.1 and figures 13.1 and 13.2: REINFORCE on the short corridor.

The book moves θ after every step of an episode. That makes a few runs collapse at α = 2^−12:
with pgjax's one update an episode, none does. The baseline's runs use pgjax's update.
"""

from typing import Any

import jax
import numpy as np

import pgjax as pg
from pgjax.reproductions import kit

EPISODES, RUNS, ROWS = 1000, 300, 20


class Stepwise(pg.Reinforce):
    """θ += α G_t ∇log π(a_t|s_t) for each step in turn, with the θ that the last one left."""

    @pg.compiled_update
    def update(self, state: Any, batch: pg.Transition) -> tuple[Any, pg.types.Metrics]:
        returns = pg.ops.discounted_returns(batch.reward, batch.done, self.gamma)

        def learn(t: jax.Array, state: Any) -> Any:
            score = pg.ops.score(self.policy, state, batch.obs[t, 0], batch.action[t, 0])
            grads = {"actor": jax.tree.map(lambda x: -returns[t, 0] * x, score)}
            return self.build_optimizer().apply_gradients(state, grads)

        return jax.lax.fori_loop(0, batch.valid.sum(), learn, state), {}


def start_value(right: jax.Array) -> jax.Array:
    return -2 * (2 - right) / (right * (1 - right))


def value(algo: pg.Algorithm, state: pg.TrainState, env: pg.FiniteMDP) -> pg.types.Metrics:
    return {"value": start_value(algo.policy(state, env.observations[0]).probs[1])}


def run() -> kit.Outcome:
    corridor, chances = pg.make("short-corridor"), np.linspace(0.02, 0.98, 961)
    exact = np.array([pg.exact.expected_return(corridor, [[1 - p, p]] * 4, 1.0) for p in chances])
    plain = Stepwise(**pg.preset("reinforce", corridor).fields())
    algos: dict[str, pg.Algorithm] = {
        f"α = 2^−{power}": plain.replace(learning_rate=2.0**-power) for power in (12, 13, 14)
    }
    shared: dict[str, Any] = {
        name: getattr(plain, name) for name in ("network", "gamma", "num_envs", "optimizer")
    }
    algos["Baseline, α = 2^−9"] = pg.algorithm(
        "reinforce-baseline", learning_rate=2.0**-9, critic_learning_rate=2.0**-6, **shared
    )
    results = kit.per_episode(algos, corridor, EPISODES, RUNS, rows=ROWS, metrics=value)
    values = np.fmax(kit.curves(results, "value"), -1000)  # episodes stop at 1000 steps

    def median(index: int, episodes: int) -> kit.Estimate:
        return pg.statistics.aggregate(values[index, :, episodes * ROWS // EPISODES - 1], "median")

    untrained, final = kit.untrained(plain, corridor, value)["value"], values[:, :, -1]
    claims = [
        kit.near(
            "Best chance of going right", 0.59, chances[exact.argmax()], 0.005, source=kit.PUBLISHED
        ),
        kit.near(
            "Its value",
            -11.656854,
            exact.max(),
            1e-4,
            "(the book prints −11.6)",
            source=kit.COMPUTED,
        ),
        kit.below("ε-greedy right", -44, exact[930], source=kit.PUBLISHED),
        kit.below("ε-greedy left", -82, exact[30], source=kit.PUBLISHED),
        kit.above(
            "Median value at the end, α = 2^−13",
            -13,
            median(1, 1000),
            source=kit.COMPUTED,
            controls={"untrained": untrained},
        ),
        *(
            kit.above(
                f"Mean final value at 2^−13, less that at 2^−{power}",
                0,
                final[1] - other,
                source=kit.REPLICATION,
                controls={"untrained, less the median there": untrained - np.median(other)},
            )
            for power, other in ((14, final[2]), (12, final[0]))
        ),
        kit.above(
            "Median value after 100 episodes, with a baseline",
            -13,
            median(3, 100),
            source=kit.COMPUTED,
            controls={"no baseline": median(1, 100)},
        ),
        kit.below(
            "The same without, α = 2^−13",
            -20,
            median(1, 100),
            source=kit.COMPUTED,
            controls={"with a baseline": median(3, 100)},
        ),
    ]
    figure, axes = kit.figure(
        {"xlabel": "Chance of going right", "ylabel": "Start value", "ylim": (-100, 0)},
        {"xlabel": "Episodes", "ylabel": "Start value (median, quartiles)", "ylim": (-70, -5)},
    )
    kit.lines(axes[0], chances, ["Exact"], [exact])
    spreads = [kit.Estimate(*np.quantile(x, (0.5, 0.25, 0.75), axis=0)) for x in values]
    kit.lines(axes[1], np.arange(1, ROWS + 1) * EPISODES / ROWS, algos, spreads)
    return kit.Outcome(claims, figure)
