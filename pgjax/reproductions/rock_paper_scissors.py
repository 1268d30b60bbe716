"""Rock-paper-scissors against an opponent that adapts: play is uniform, but a well retires rock."""

import numpy as np

import pgjax as pg
from pgjax.reproductions import kit

STEPS, RUNS, ROWS = 500_000, 16, 50
MOVES = "rock", "paper", "scissors", "well"
EQUILIBRIA = {"Three moves": (1 / 3, 1 / 3, 1 / 3), "With the well": (0, 1 / 3, 1 / 3, 1 / 3)}


def chances(algo: pg.Algorithm, state: pg.TrainState, env: pg.FiniteMDP) -> kit.Scores:
    return dict(zip(MOVES, kit.action_probs(algo, state, env.observations[0]), strict=False))


def run() -> kit.Outcome:
    labels = {"xlabel": "Rounds, thousands", "ylabel": "Chance of the move", "ylim": (0, 0.6)}
    figure, axes = kit.figure(*(labels | {"title": game} for game in EQUILIBRIA))
    claims = []
    for ax, (game, equilibrium) in zip(axes, EQUILIBRIA.items(), strict=True):
        moves = MOVES[: len(equilibrium)]
        env = pg.make("rock-paper-scissors", well="well" in moves)
        fond_of_rock = {"network.policy_weights": (2, 0, 0, 0)[: len(moves)]}
        algo = pg.preset("ac-lambda", env).replace(**fond_of_rock)
        results = kit.logged(algo, env, STEPS, RUNS, ROWS, metrics=chances)
        played = [kit.curves(results, move)[0] for move in moves]
        kit.lines(ax, np.arange(1, ROWS + 1) * STEPS / ROWS / 1000, moves, played)
        untrained = kit.untrained(algo, env, chances)
        claims += [
            kit.near(
                f"{game}: {move}",
                value,
                runs[:, -1],
                0.01,
                source=kit.COMPUTED,
                controls={"untrained": untrained[move]},
            )
            for move, value, runs in zip(moves, equilibrium, played, strict=True)
        ]
    return kit.Outcome(claims, figure)
