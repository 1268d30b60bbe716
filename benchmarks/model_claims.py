"""The real steps that MBPO needs on Pendulum, with and without a rough simulator, beside SAC's.

    python benchmarks/model_claims.py [--seeds 12] [--first-seed 0]

The bar is 10% below the mean final return of SAC's preset. A run needs the steps up to its first
evaluation that meets the bar, on 256 fresh episodes.

1. MBPO needs under a third of SAC's steps. The control: with a model that never learns it does not.
2. With a simulator of twice the true mass, and long rollouts, it needs fewer than without both: by
   a one-sided Mann-Whitney test at 1%, as ranks allow for runs that miss the bar. The control: long
   rollouts alone do not. This takes as many seeds again, as the first ones chose the test.

The exit status is 1 unless both are so. The settings were chosen on seeds from 100.
"""

import argparse
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from common import header, row
from gymnax.environments.classic_control.pendulum import EnvState
from scipy import stats

import pgjax as pg
from pgjax.reproductions import kit

ENV = pg.make("Pendulum-v1")
COLUMNS = "Method", "Steps to the score", "Runs that never get there", "Final return"


def state_of(obs: jax.Array) -> EnvState:
    angle = jnp.arctan2(obs[1], obs[0])
    return EnvState(theta=angle, theta_dot=obs[2], last_u=jnp.float32(0), time=0)


def curves(algo: pg.Algorithm, steps: int, every: int, seeds: range) -> pd.DataFrame:
    """The return of each seed, in columns, at each evaluation."""
    results = pg.sweep(
        algo, ENV, steps, seeds, evaluations=steps // every, episodes=256, progress=False
    )
    return results.to_dataframe().pivot(index="step", columns="seed", values="eval_return")


def needed(label: str, returns: pd.DataFrame, bar: float) -> np.ndarray:
    """Each run's steps, or infinity. The printed mean counts a miss as its budget."""
    meets, budget = returns >= bar, returns.index[-1]
    steps, missed = np.where(meets.any(), meets.idxmax(), np.inf), (~meets.any()).sum()
    mean = kit.mean(np.minimum(steps, budget))
    shown = ("at least {:,.0f}" if missed else "{:,.0f} ({:,.0f} to {:,.0f})").format(*mean)
    row(label, shown, f"{missed} of {len(steps)}", f"{returns.iloc[-1].mean():.0f} at {budget:,}")
    return steps


def measure(label: str, algo: pg.Algorithm, steps: int, seeds: range, bar: float) -> np.ndarray:
    return needed(label, curves(algo, steps, 25, seeds), bar)


def against_sac(baseline: pd.DataFrame, bar: float, seeds: range) -> bool:
    header(*COLUMNS)
    sac, mbpo = needed("`sac`", baseline, bar), pg.preset("mbpo", ENV)
    ours = measure("`mbpo`", mbpo, 800, seeds, bar)
    measure("`mbpo`'s learner alone, 40 updates a step", mbpo.learner, 2000, seeds, bar)
    calmer = mbpo.learner.replace(num_updates=20, tau=0.02, learning_starts=100)
    measure("`sac`, 20 updates a step", calmer, 2000, seeds, bar)
    idle = mbpo.replace(**{"model.learning_rate": 0.0})
    broken = measure("`mbpo` whose model never learns", idle, 2000, seeds[:3], bar)
    # A miss counts as its budget in what ours is compared with, and as infinite in ours.
    third, control = np.minimum(sac, baseline.index[-1]).mean() / 3, np.minimum(broken, 2000)
    claim = kit.below("steps", third, ours, controls={"idle": control})
    print(f"\nUnder {third:,.0f} steps, and not with an idle model: {claim.holds}.")
    return claim.holds


def with_simulator(bar: float, seeds: range) -> bool:
    header(*COLUMNS)
    mbpo = pg.preset("mbpo", ENV)
    # Every imagined step is kept, or a learner that balances early may forget how to swing up.
    long = mbpo.replace(horizon=50, rollouts=8, buffer_size=200_000)
    long = long.replace(**{"learner.learning_starts": 25})
    rough = {"model.simulator": pg.RoughSimulator(pg.make("Pendulum-v1", m=2.0), state_of)}
    plain = measure("`mbpo`", mbpo, 400, seeds, bar)
    helped = measure("Long rollouts and the simulator", long.replace(**rough), 400, seeds, bar)
    unhelped = measure("Long rollouts alone", long, 400, seeds, bar)
    ours, control = (
        stats.mannwhitneyu(x, plain, alternative="less").pvalue for x in (helped, unhelped)
    )
    print(f"\nFewer steps than mbpo: p = {ours:.2g} with the simulator, {control:.2g} without.")
    return ours < 0.01 <= control


def check(seeds: range) -> bool:
    baseline = curves(pg.preset("sac", ENV), pg.preset_steps("sac", ENV), 100, seeds)
    bar = 1.1 * baseline.iloc[-1].mean()
    print(f"The bar is {bar:.0f}.")
    later = range(seeds.stop, seeds.stop + len(seeds))
    return against_sac(baseline, bar, seeds) & with_simulator(bar, later)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=12)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    return int(not check(range(options.first_seed, options.first_seed + options.seeds)))


if __name__ == "__main__":
    sys.exit(main())
