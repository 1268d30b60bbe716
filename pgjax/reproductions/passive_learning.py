"""Russell and Norvig: passive ADP learns the 4×3 world's utilities faster than TD."""

import numpy as np

import pgjax as pg
from pgjax.reproductions import kit

TRIALS, RUNS = 500, 200


def run() -> kit.Outcome:
    world = pg.make("four-by-three")
    best, start = pg.exact.solve(world, 1.0), int(world.start.argmax())
    given = {"target_policy": best.policy, "gamma": 1.0}
    algos = {
        "Passive ADP": pg.algorithm("passive-adp", **given),
        "TD": pg.algorithm("td", learning_rate=pg.VisitSchedule(steps=60), **given),
    }

    def error(algo: pg.Algorithm, state: pg.TrainState, env: pg.FiniteMDP) -> kit.Scores:
        return {"squared": (algo.value(state, start) - best.values[start]) ** 2}

    squared = kit.curves(
        kit.per_episode(algos, world, TRIALS, RUNS, rows=100, metrics=error), "squared"
    )
    rms = [kit.Estimate(*np.sqrt(np.maximum(kit.mean(x), 0))) for x in squared]
    untrained = kit.untrained(algos["Passive ADP"], world, error)["squared"]
    claims = [
        kit.below(
            "ADP's RMS error after 20 trials",
            0.2,
            kit.Estimate(*(x[3] for x in rms[0])),
            "(the top of the book's axis)",
            source=kit.PUBLISHED,
            controls={"untrained": untrained**0.5},
        )
    ]
    for trials in (20, 100, 500):
        adp, td = squared[:, :, trials // 5 - 1]
        claims.append(
            kit.above(
                f"TD's squared error less ADP's, {trials} trials",
                0,
                td - adp,
                source=kit.COMPUTED,
                controls={"less untrained ADP's": td - untrained},
            )
        )
    figure, (ax,) = kit.figure(
        {"xlabel": "Trials", "ylabel": "RMS error of U(1,1)", "yscale": "log"}
    )
    kit.lines(ax, np.arange(5, TRIALS + 1, 5), algos, rms)
    return kit.Outcome(claims, figure)
