"""pgjax on HalfCheetah beside SBX and Stable-Baselines3: `python benchmarks/simulator_speed.py`.

Name algorithms for fewer rows. All have the peers' default settings, and a fresh process on one
core (Linux only). A clock starts once compiling and the random warm-up are over. Each figure is the
median of three. The limit is the simulator alone for PPO, and otherwise the arithmetic's.
"""

import itertools
import json
import os
import statistics
import sys
import time
from typing import Any

from common import header, in_new_process, rate, row, timed

ENV, REPEATS = "HalfCheetah-v4", 3
WARM_UP = {"ppo": 4096, "sac": 400, "tqc": 120, "droq": 103, "crossq": 107}
STEPS = {"ppo": 20 * 2048, "sac": 2000, "tqc": 400, "droq": 36, "crossq": 48}
SEEN, ACTED = 17, 6
WAYS = ("ours", "simulator", "limit")
ONLY_SBX = ("tqc", "droq", "crossq")


def simulator(_: str) -> float:
    import gymnasium

    env = gymnasium.make(ENV)
    actions = [env.action_space.sample() for _ in range(1000)]
    env.reset(seed=0)
    return 20_000 / timed(lambda: [env.step(x) for _ in range(20) for x in actions])[1]


def settings(name: str) -> Any:
    import pgjax as pg

    wide = {"network.hidden": (256, 256), "batch_size": 256, "learning_starts": 10}
    fields = {
        "ppo": {
            "num_envs": 1,
            "num_steps": 2048,
            "num_epochs": 10,
            "num_minibatches": 32,
            "entropy_coef": 0,
        },
        "droq": wide | {"critic_network.hidden": (256, 256)},
        "crossq": wide | {"critic_network.hidden": (1024, 1024)},
    }
    return pg.algorithm(name, **fields.get(name, wide))


def limit(name: str) -> float:
    """The steps a second of an off-policy learner, if its products ran at the core's peak rate."""
    from run_pgjax import peak_operations

    def weights(*widths: int) -> int:
        return sum(a * b for a, b in itertools.pairwise(widths))

    algo = settings(name)
    actor = weights(SEEN, *algo.network.hidden, 2 * ACTED)
    hidden = (algo.critic_network or algo.network).hidden
    critics = algo.critics.count * weights(SEEN + ACTED, *hidden, algo.critics.head.size)
    # A pass counts 1, and 1 more for the gradient of its inputs and for that of its weights.
    critic_step = actor + critics * (2 * 3 if algo.tau is None else 1 + 3)
    actor_step = (3 * actor + 2 * critics) / algo.policy_delay
    return peak_operations() / (2 * algo.num_updates * algo.batch_size * (critic_step + actor_step))


def ours(name: str, seeds: int = 1) -> float:
    import pgjax as pg

    algo = settings(name)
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
    droq = {"gradient_steps": 20, "policy_delay": 20}
    droq["policy_kwargs"] = {"dropout_rate": 0.01, "layer_norm": True}
    kind, options = {"droq": ("SAC", droq), "crossq": ("CrossQ", {})}.get(name, (name.upper(), {}))
    model = getattr(__import__(library), kind)("MlpPolicy", ENV, seed=0, device="cpu", **options)
    model.learn(WARM_UP[name])
    return STEPS[name] / timed(model.learn, STEPS[name], reset_num_timesteps=False)[1]


def main(names: list[str]) -> None:
    from peers import sbx_python

    python = sbx_python()

    def medians(*jobs: tuple[Any, ...]) -> list[float]:
        def once(who: str, *rest: Any) -> float:
            where = sys.executable if who in WAYS else python
            return in_new_process("simulator_speed.py", who, *rest, python=where)

        rounds = [[once(*job) for job in jobs] for _ in range(REPEATS)]
        return list(map(statistics.median, zip(*rounds, strict=True)))

    header("Steps/s", "pgjax", "SBX", "SB3", "Ratio to the better", "Limit", "Of that")
    for name in names or STEPS:
        peers = ["sbx"] if name in ONLY_SBX else ["sbx", "stable_baselines3"]
        who = "ours", *peers, "simulator" if name == "ppo" else "limit"
        mine, *theirs, most = medians(*((x, name, 1) for x in who))
        ratio = f"{mine / max(theirs):.2f}"
        speeds = [*map(rate, (mine, *theirs)), "–"][:3]
        row(f"`{name}`", *speeds, ratio, rate(most), f"{mine / most:.0%}")
    if names:
        return
    one, two = medians(("ours", "ppo", 1), ("ours", "ppo", 2))
    print(f"\n`ppo` with a seed for each core: {rate(two)} on two, {two / one:.2f} times one.")


if __name__ == "__main__":
    if STEPS.keys() >= set(sys.argv[1:]):
        sys.exit(main(sys.argv[1:]))
    who, name, cores = *sys.argv[1:3], int(sys.argv[3])
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    ways = {"simulator": simulator, "limit": limit, "ours": lambda name: ours(name, cores)}
    print(json.dumps(ways[who](name) if who in ways else peer(who, name)))
