"""Cloning, DAgger and GAIL beside the CartPole expert that taught them.

`python benchmarks/imitation_claims.py [FIRST_SEED]`. The presets were chosen on seeds from 100.
"""

import sys

import jax

import pgjax as pg


def main(first_seed: int) -> None:
    env = pg.make("CartPole-v1")
    teacher = pg.preset("ppo", env)
    state, _ = pg.train(teacher, env, jax.random.key(1000), pg.preset_steps("ppo", env))
    shown = pg.record(teacher, state, env, jax.random.key(1), episodes=5)
    expert_return = pg.evaluate(teacher, state, env, jax.random.key(2)).mean()
    print(f"The expert earns {expert_return:.1f}, and showed {len(shown):,} steps.")

    sources = {
        "bc": {"demonstrations": shown},
        "dagger": {"expert": pg.Expert.of(teacher, state, env)},
        "gail": {"demonstrations": shown},
    }
    tasks = [
        pg.Task(pg.preset(name, env).replace(**source), env, pg.preset_steps(name, env))
        for name, source in sources.items()
    ]
    table = pg.sweep(tasks, seeds=range(first_seed, first_seed + 16), evaluations=1).summary()
    print(
        table.assign(share_of_expert=table["iqm"] / expert_return).round(3).to_string(index=False)
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 0)
