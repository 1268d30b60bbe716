"""Sarsa on the cliff in plain Python, sharing no code with pgjax.

    python benchmarks/cliff_sarsa.py

It settles whether the `cliff-walking` reproduction misses the plot's −25 through a fault of pgjax.
"""

import random
import statistics

RUNS, EPISODES, ALPHA, EPSILON = 400, 500, 0.5, 0.1
MOVES, START, GOAL = ((-1, 0), (0, 1), (1, 0), (0, -1)), (3, 0), (3, 11)


def late_return(seed: int) -> float:
    """The mean return of a run's last 100 episodes."""
    rng, returns = random.Random(seed), []
    q = {(y, x): [0.0] * len(MOVES) for y in range(4) for x in range(12)}

    def choose(cell: tuple[int, int]) -> int:
        least = max(q[cell]) if rng.random() >= EPSILON else min(q[cell])
        return rng.choice([action for action, value in enumerate(q[cell]) if value >= least])

    for _ in range(EPISODES):
        cell, action, total = START, choose(START), 0
        while cell != GOAL:
            down, right = MOVES[action]
            y, x = min(max(cell[0] + down, 0), 3), min(max(cell[1] + right, 0), 11)
            after, reward = (START, -100) if y == 3 and 0 < x < 11 else ((y, x), -1)
            next_action = choose(after)
            q[cell][action] += ALPHA * (reward + q[after][next_action] - q[cell][action])
            cell, action, total = after, next_action, total + reward
        returns.append(total)
    return statistics.mean(returns[-100:])


if __name__ == "__main__":
    runs = [late_return(seed) for seed in range(RUNS)]
    mean, spread = statistics.mean(runs), statistics.stdev(runs)
    print(f"{mean:.2f} ± {1.96 * spread / RUNS**0.5:.2f} (95%) over {RUNS} runs")
    print(f"A mean of 50 runs, as in the plot, has a standard error of {spread / 50**0.5:.2f}")
