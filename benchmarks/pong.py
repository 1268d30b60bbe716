"""The start of learning on Pong: `python benchmarks/pong.py ppo | dqn [STEPS [SEEDS]]`.

It prints each seed's training return, in raw points, and its steps a second as they come.
"""

import sys
import time
from typing import Any

from common import header, row

import pgjax as pg

ENV, EVERY = "ALE/Pong-v5", 25_000
# The presets are for ten million steps. These changes suit a short run.
SHORT: dict[str, dict[str, Any]] = {
    "ppo": {"learning_rate": 6e-4},
    "dqn": {"n_step": 3, "learning_starts": 10_000, "epsilon": pg.LinearSchedule(1, 0.02, 100_000)},
}


def main(name: str, budget: str = "1000000", seeds: str = "2") -> None:
    algo = pg.preset(name, ENV).replace(**SHORT[name])
    last = dict.fromkeys(range(int(seeds)), (time.perf_counter(), 0))

    def show(line: dict[str, Any]) -> None:
        (then, before), now = last[line["seed"]], time.perf_counter()
        last[line["seed"]] = now, line["step"]
        speed = (line["step"] - before) / (now - then)
        row(line["seed"], f"{line['step']:,}", f"{line['train_return']:.1f}", f"{speed:.0f}")

    header("Seed", "Steps", "Return", "Steps/s")
    options = {"evaluations": int(budget) // EVERY, "episodes": 0, "progress": False}
    pg.sweep(algo, ENV, int(budget), int(seeds), callback=show, **options)


if __name__ == "__main__":
    main(*sys.argv[1:])
