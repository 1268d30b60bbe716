"""AIRL's reward, learned in one maze and used in another, beside cloning and junk demonstrations.

    python benchmarks/airl_claims.py [--seeds 16] [--first-seed 0]

The claim: after the wall has moved, Q-learning on the learned reward earns over 90% of the optimal
return. The controls: a clone does not, nor does the reward from a random walker's episodes. The
exit status is 1 unless all are so. Each seed has its own demonstrations, and returns are exact. The
settings were chosen on seeds from 100.
"""

import argparse
import sys

import jax
import numpy as np
from common import header, row

import pgjax as pg
from pgjax.reproductions import kit

BAR = 0.9
SHOWN, STEPS, GAMMA = 1600, 100_000, 0.99
# Episodes start anywhere. The pits end one too, so it is not enough to seek an ending.
MAPS = (
    ("X..#..G", "...#...", "...#...", "...#...", "...#...", ".......", "......X"),
    ("X.....G", ".......", "..#####", ".......", ".......", ".......", "......X"),
)
BEFORE, AFTER = (pg.gridworld(rows, step_reward=-0.02, max_steps=40) for rows in MAPS)


def exact_return(maze: pg.FiniteMDP, probs: np.ndarray) -> float:
    return float(pg.exact.expected_return(maze, probs, 1.0, maze.max_steps))


def earned(maze: pg.FiniteMDP, algo: pg.Algorithm, state: pg.TrainState) -> float:
    return exact_return(maze, np.asarray(algo.policy(state, maze.observations).probs))


def demonstrations(probs: np.ndarray, key: jax.Array) -> pg.Demonstrations:
    """As many steps for every teacher and seed, which then share a compiled program."""
    teacher = pg.TD(target_policy=probs)
    shown = pg.record(teacher, teacher.init(key, BEFORE), BEFORE, key, SHOWN // 4)
    return jax.tree.map(lambda x: x[:SHOWN], shown)


def by_reward(shown: pg.Demonstrations, key: jax.Array) -> list[float]:
    """The returns in both mazes of learners that see only the reward that AIRL finds in one."""
    airl, keys = pg.AIRL(demonstrations=shown), jax.random.split(key, 3)
    state, _ = pg.train(airl, BEFORE, keys[0], STEPS, evaluations=0)
    learner, returns = pg.QLearning(learning_rate=0.5, epsilon=0.3, gamma=GAMMA), []
    for maze, key in zip((BEFORE, AFTER), keys[1:], strict=True):
        table, _ = pg.train(learner, airl.learned_env(state, maze), key, STEPS, evaluations=0)
        returns.append(earned(maze, learner, table))
    return returns


def by_cloning(shown: pg.Demonstrations, key: jax.Array) -> list[float]:
    clone = pg.BehaviourCloning(demonstrations=shown, network=pg.Linear(), learning_rate=0.1)
    state, _ = pg.train(clone, BEFORE, key, 1000, evaluations=0)
    return [earned(maze, clone, state) for maze in (BEFORE, AFTER)]


def check(seeds: range) -> bool:
    best = [exact_return(x, pg.exact.solve(x, GAMMA).probs) for x in (BEFORE, AFTER)]
    solved = pg.exact.solve(BEFORE, GAMMA)
    is_best = np.isclose(solved.q_values, solved.values[:, None])
    expert = is_best / is_best.sum(1, keepdims=True)
    rows = {
        "`airl`, then Q-learning": (by_reward, expert),
        "`bc`": (by_cloning, expert),
        "`airl` from a random walker": (by_reward, np.full((1, 4), 0.25)),
        "`airl` from an expert that breaks every tie one way": (by_reward, solved.policy),
    }
    header("Method", "The first maze", "After the wall has moved", "Seeds over the bar")
    row("Optimal", *(f"{x:.2f}" for x in best), "")
    moved = {}
    for label, (method, probs) in rows.items():
        keys = (jax.random.split(jax.random.key(seed)) for seed in seeds)
        returns = np.array([method(demonstrations(probs, x), y) for x, y in keys])
        cells = ("{:.2f} ({:.2f} to {:.2f})".format(*kit.mean(x)) for x in returns.T)
        row(label, *cells, f"{np.sum(returns[:, 1] > BAR * best[1])} of {len(seeds)}")
        moved[label] = returns[:, 1]
    ours, clone, junk, _ = moved.values()
    claim = kit.above("transfer", BAR * best[1], ours, controls={"bc": clone, "junk": junk})
    print(f"\nOver {BAR:.0%} of the optimal return, {claim.expected.strip()}: {claim.verdict}.")
    for control in claim.controls:
        print(f"The control {control.label} {'fails, as it must' if control.fails else 'PASSES'}.")
    return claim.holds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=16)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    return int(not check(range(options.first_seed, options.first_seed + options.seeds)))


if __name__ == "__main__":
    sys.exit(main())
