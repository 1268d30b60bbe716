"""Two learning checks: `python benchmarks/beyond_classic.py memory` or `... playground`.

`memory` sets recurrent PPO against PPO on a task whose cue is gone when the answer is due.
`playground` prints PPO's learning curve on simulated physics, and needs the playground extra.
Each also prints what the untrained agent scores.
"""

import argparse

from controls import untrained

import pgjax as pg
from pgjax.envs.playground import Playground


def memory(out: str | None) -> None:
    env = "MemoryChain-bsuite"
    steps = pg.preset_steps("recurrent-ppo", env)
    results = pg.sweep(
        ["recurrent-ppo", "ppo"], env, steps, 8, evaluations=1, episodes=256, out=out
    )
    print(f"{steps:,} steps; always right scores 1, and guessing 0\n{results}")
    before = untrained(pg.preset("recurrent-ppo", env), env, range(8), 256)
    print(f"Untrained: {before['eval_return'].mean():.2f}")


def playground(out: str | None) -> None:
    env = Playground("CartpoleBalance", max_steps=200, action_repeat=5)
    before = untrained(pg.preset("ppo", env), env, range(2), 16)
    print(f"Untrained: {before['eval_return'].round().tolist()}")
    curves = pg.sweep("ppo", env, seeds=2, evaluations=4, episodes=4, out=out)
    columns = ["seed", "step", "train_return", "eval_return"]
    print(curves.to_dataframe()[columns].to_string(index=False))


if __name__ == "__main__":
    checks = {"memory": memory, "playground": playground}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("--out", help="a folder, from which an interrupted command resumes")
    options = parser.parse_args()
    checks[options.check](options.out)
