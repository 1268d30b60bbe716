"""Cloning, DAgger and GAIL beside the expert that taught them, and beside junk teachers.

    python benchmarks/imitation_claims.py [--seeds 32] [--first-seed 0]

The claim: each closes 80% of the gap from an untrained agent to the expert. The control: with junk
it does not. The exit status is 1 unless both are so. The settings were chosen on seeds from 100.
The task is Pendulum, which never terminates. On CartPole and Acrobot, GAIL also succeeds with junk,
as it is enough to avoid or to seek the ending.
"""

import argparse
import sys

import jax
from common import header, row
from controls import untrained

import pgjax as pg
from pgjax.reproductions import kit

BAR = 0.8
STEPS = {"bc": 3000, "dagger": 10_000, "gail": 400_000}


def learner(name: str, env: pg.Env) -> pg.Algorithm:
    """The algorithm, still without a teacher."""
    algo = pg.algorithm(name, network=pg.MLP((32, 32)), normalize_observations=True)
    if name == "gail":
        return algo.replace(learner=pg.preset("ppo", env, STEPS[name]))
    return algo.replace(learning_rate=pg.LinearSchedule(1e-2, 1e-4, STEPS[name]))


def score(algo: pg.Algorithm, env: pg.Env, steps: int, seeds: range) -> kit.Estimate:
    results = pg.sweep(algo, env, steps, seeds, evaluations=1, episodes=128, progress=False)
    return kit.Estimate(*results.summary().iloc[0][["iqm", "iqm_low", "iqm_high"]])


def check(env: pg.Env, seeds: range) -> bool:
    teacher = pg.preset("ppo", env)
    state, _ = pg.train(
        teacher, env, jax.random.key(1000), pg.preset_steps("ppo", env), evaluations=0
    )
    shown = pg.record(teacher, state, env, jax.random.key(1), episodes=25)
    blank = shown.replace(obs=0 * shown.obs, action=0 * shown.action)
    states = state, teacher.init(jax.random.key(1000), env)
    low = untrained(teacher, env, seeds)["eval_return"].mean()
    high = float(pg.evaluate(teacher, state, env, jax.random.key(2), 1024).mean())
    print(f"The expert earns {high:.0f}, and an untrained agent {low:.0f}.")
    header("Algorithm", "Steps", "From the expert", "From junk", "Claim")
    all_hold = True
    for name, steps in STEPS.items():
        algo = learner(name, env)
        if name == "dagger":
            taught = [algo.replace(expert=pg.Expert.of(teacher, x, env)) for x in states]
        else:
            taught = [algo.replace(demonstrations=x) for x in (shown, blank)]
        true, junk = (
            score(x, env, steps, runs) for x, runs in zip(taught, (seeds, seeds[:8]), strict=True)
        )
        claim = kit.above(name, low + BAR * (high - low), true, controls={"junk": junk})
        scores = ("{:.0f} ({:.0f} to {:.0f})".format(*x) for x in (true, junk))
        verdict = claim.verdict if claim.controls[0].fails else "FAILS: junk passes too"
        row(f"`{name}`", f"{steps:,}", *scores, verdict)
        all_hold &= claim.holds
    return all_hold


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=32)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    return int(not check(pg.make("Pendulum-v1"), seeds))


if __name__ == "__main__":
    sys.exit(main())
