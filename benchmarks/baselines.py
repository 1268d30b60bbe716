"""What the newer baselines must show: `python benchmarks/baselines.py [CLAIM ...] [--out DIR]`.

Each function states its claim and its control. The seeds, from 0, are those that no search uses.
"""

import argparse
from pathlib import Path

import jax
import numpy as np
from common import timed

import pgjax as pg


def show(
    methods: object, env: object, steps: int | None, seeds: int, out: Path | None, **options: object
) -> pg.Results:
    options = {"evaluations": 1, "episodes": 128, "progress": False} | options
    results = pg.sweep(methods, env, steps, seeds, out=out, **options)
    columns = ["algorithm", "env", "runs", "iqm", "iqm_low", "iqm_high"]
    before = results.to_dataframe(initial=True).query("step == 0").groupby("setting", observed=True)
    untrained = before["eval_return"].mean()[list(results.settings)].to_numpy()
    print(results.summary()[columns].assign(untrained=untrained).to_string(index=False), flush=True)
    return results


def classic(out: Path | None) -> None:
    """C51 and QR-DQN reach CleanRL's C51, 481 on CartPole and −87.7 on Acrobot; untrained, not."""
    show(["c51", "qr-dqn"], ["CartPole-v1", "Acrobot-v1"], None, 8, out)


def pendulum(out: Path | None) -> None:
    """Each continuous learner's IQM is above −200. Untrained, none is."""
    show(["ddpg", "tqc", "redq", "droq", "crossq", "mpo"], "Pendulum-v1", None, 4, out)


def memory(out: Path | None) -> None:
    """Recurrent PQN scores above 0.95 of 1. PQN scores about 0, as guessing does."""
    show([pg.RecurrentPQN(), pg.PQN()], "MemoryChain-bsuite", 40_000, 8, out, episodes=256)


def deep_sea(out: Path | None) -> None:
    """Within 10,000 episodes of size 20 the ensemble earns 0.99, and ε-greedy DQN about 0."""
    env = pg.make("DeepSea-bsuite", size=20)
    methods = [pg.BootstrappedDQN(num_envs=16, learning_rate=3e-3), pg.DQN(num_envs=16)]
    show(methods, env, 200_000, 4, out, evaluations=10, episodes=4)


def invaders(out: Path | None) -> None:
    """Rainbow beats DQN after 1M steps. DQN's rate is the better of 1e-3 and 3e-4 on seed 100."""
    shared = {"network": pg.CNN(hidden=()), "batch_size": 128, "num_envs": 16}
    shared |= {"buffer_size": 100_000, "target_update_period": 1000}
    rule, epsilon = (
        pg.Prioritized(0.5, pg.LinearSchedule(0.4, 1, 1e6)),
        pg.LinearSchedule(1, 0.01, 250_000),
    )
    methods = [
        pg.Rainbow(head=pg.CategoricalHead(0, 60, 31), priorities=rule, **shared),
        pg.DQN(double=False, epsilon=epsilon, learning_rate=3e-4, **shared),
    ]
    show(methods, pg.make("SpaceInvaders-MinAtar", original_protocol=True), 1_000_000, 3, out)


def cheetah(out: Path | None) -> None:
    """After 100k steps TQC and CrossQ match or beat SAC. Widths are 128; CrossQ's critics 256."""
    env, narrow = "HalfCheetah-v4", {"network.hidden": (128, 128)}
    methods = [
        pg.preset(name, env).replace(**narrow, **{"critic_network.hidden": (width, width)})
        for name, width in (("sac", 128), ("tqc", 128), ("crossq", 256))
    ]
    show(methods, env, 100_000, 3, out, episodes=10)


def hopper(out: Path | None) -> None:
    """Stream AC passes 500 in 200k steps, and 1,500 in 1M, where AC(λ) does not.

    Standing still earns about 1,000. The preset of AC(λ) standardises its inputs, and "wide" has
    Stream AC's widths and does not.
    """
    methods = {"stream-ac": pg.StreamAC(), "ac-lambda": "ac-lambda"}
    wide = {"ac-lambda, wide": pg.ActorCriticLambda(network=pg.MLP((128, 128)))}
    show(methods | wide, "Hopper-v4", 200_000, 4, out, episodes=10)
    show(methods, "Hopper-v4", 1_000_000, 4, out, episodes=10)


def mixed_pendulum() -> pg.Demonstrations:
    """100 episodes of random play, and 100 of a half-trained SAC's."""
    env, key = pg.make("Pendulum-v1"), jax.random.key(100)
    teacher = pg.preset("sac", env)
    state, parts = teacher.init(key, env), []
    while len(parts) < 2:
        steps = pg.record(teacher, state, env, jax.random.fold_in(key, int(state.steps)), 100)
        score = steps.reward.sum() / 100
        if not parts or score > -700:
            parts.append(steps)
            print(f"Recorded after {int(state.steps)} steps: {score:.0f} an episode")
        state = pg.train(teacher, env, steps=250, state=state, evaluations=0)[0]
    return parts[0] + parts[1]


def offline(out: Path | None) -> None:
    """From poor and middling play, IQL and TD3+BC with their defaults beat cloning."""
    data, env = mixed_pendulum(), "Pendulum-v1"
    methods = [pg.IQL(data), pg.TD3BC(data), pg.BehaviourCloning(data, batch_size=256)]
    show(methods, env, 20_000, 4, out, greedy=True)


def priorities(out: Path | None) -> None:
    """Adding, drawing and reprioritising cost about the same with 10k rows and with 1M."""

    def cycle(replay: pg.experience.Replay, key: jax.Array) -> tuple[pg.experience.Replay, None]:
        drawn = (replay := replay.add(np.ones((8, 10), np.float32))).sample(key, 64)
        return replay.reprioritize(drawn, drawn.rows.sum(1) + drawn.places % 7), None

    keys = jax.random.split(jax.random.key(0), 20_000)
    run = jax.jit(lambda replay: jax.lax.scan(cycle, replay, keys)[0])
    for size in 10_000, 1_000_000:
        rows = np.ones((size, 10), np.float32)
        full = pg.experience.Replay.empty(rows[0], size).add(rows).prioritized()
        seconds = min(timed(lambda x=full: jax.block_until_ready(run(x)))[1] for _ in range(3))
        print(f"{size:,} rows: {seconds / len(keys) * 1e6:.0f} µs for a batch of 64")


if __name__ == "__main__":
    every = classic, pendulum, memory, deep_sea, offline, priorities, invaders, cheetah, hopper
    claims = {claim.__name__.replace("_", "-"): claim for claim in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("claims", nargs="*", choices=claims)
    parser.add_argument("--out", type=Path, help="a folder, from which the command resumes")
    options = parser.parse_args()
    for name in options.claims or claims:
        print(f"\n{name}: {claims[name].__doc__}")
        claims[name](options.out and options.out / name)
