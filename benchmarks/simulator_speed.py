"""pgjax on HalfCheetah beside SBX and Stable-Baselines3: `python benchmarks/simulator_speed.py`.

All three have the peers' default settings, and a fresh process on one core (Linux only). A clock
starts once compiling and the random warm-up are over. Each figure is the median of three.
"""

import json
import os
import statistics
import sys
import time
from typing import Any

from common import header, in_new_process, rate, row, timed

ENV, REPEATS = "HalfCheetah-v4", 3
WARM_UP = {"ppo": 4096, "sac": 400}
STEPS = {"ppo": 20 * 2048, "sac": 2000}
TARGETS = {"ppo": 6, "sac": 1.25}


def simulator(_: str) -> float:
    import gymnasium

    env = gymnasium.make(ENV)
    actions = [env.action_space.sample() for _ in range(1000)]
    env.reset(seed=0)
    return 20_000 / timed(lambda: [env.step(x) for _ in range(20) for x in actions])[1]


def ours(name: str, seeds: int = 1) -> float:
    import pgjax as pg

    wide = pg.MLP((256, 256), "relu")
    algo = {
        "ppo": pg.PPO(
            num_envs=1, num_steps=2048, num_epochs=10, num_minibatches=32, entropy_coef=0
        ),
        "sac": pg.SAC(network=wide, num_envs=1, batch_size=256, learning_starts=100),
    }[name]
    rows: list[list[tuple[float, int]]] = [[] for _ in range(seeds)]

    def clock(line: dict[str, Any]) -> None:
        rows[line["seed"]].append((time.perf_counter(), line["step"]))

    # Rows arrive a little late, so ours is the longer run. The first row ends the warm-up.
    steps = 5 * STEPS[name]
    pg.sweep(algo, ENV, steps, seeds, evaluations=10, episodes=0, callback=clock, progress=False)
    return sum((x[-1][1] - x[0][1]) / (x[-1][0] - x[0][0]) for x in rows)


def peer(library: str, name: str) -> float:
    import torch

    torch.set_num_threads(1)
    model = getattr(__import__(library), name.upper())("MlpPolicy", ENV, seed=0, device="cpu")
    model.learn(WARM_UP[name])
    return STEPS[name] / timed(model.learn, STEPS[name], reset_num_timesteps=False)[1]


def main() -> None:
    from peers import install

    python = install("sbx", ["sbx-rl", "stable-baselines3", "gymnasium[mujoco]"])

    def medians(*jobs: tuple[Any, ...]) -> list[float]:
        def once(who: str, *rest: Any) -> float:
            where = sys.executable if who in ("ours", "simulator") else python
            return in_new_process("simulator_speed.py", who, *rest, python=where)

        rounds = [[once(*job) for job in jobs] for _ in range(REPEATS)]
        return list(map(statistics.median, zip(*rounds, strict=True)))

    header("Steps/s", "pgjax", "SBX", "SB3", "Ratio to the better", "Simulator", "Of that")
    for name, target in TARGETS.items():
        who = "ours", "sbx", "stable_baselines3", "simulator"
        mine, *theirs, alone = medians(*((x, name, 1) for x in who))
        ratio = f"{mine / max(theirs):.2f}" + f", under {target}" * (mine < target * max(theirs))
        row(f"`{name}`", *map(rate, (mine, *theirs)), ratio, rate(alone), f"{mine / alone:.0%}")
    one, two = medians(("ours", "ppo", 1), ("ours", "ppo", 2))
    print(f"\n`ppo` with a seed for each core: {rate(two)} on two, {two / one:.2f} times one.")


if __name__ == "__main__":
    if len(sys.argv) == 1:
        sys.exit(main())
    who, name, cores = *sys.argv[1:3], int(sys.argv[3])
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    ways = {"simulator": simulator, "ours": lambda name: ours(name, cores)}
    print(json.dumps(ways[who](name) if who in ways else peer(who, name)))
