"""The real steps that MBPO needs on Pendulum, with and without a rough simulator, beside SAC's.

    python benchmarks/model_claims.py [--seeds 12] [--first-seed 0]

The bar is 10% below the mean final return of SAC's preset. A run needs the steps up to its first
evaluation that meets the bar, on 256 fresh episodes.

1. MBPO needs under a third of SAC's steps. The control: with a model that never learns it does not.
2. With a simulator of twice the true mass, and long rollouts, it needs fewer than that. The
   control: the same settings without the simulator do not.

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

import pgjax as pg
from pgjax.reproductions import kit

ENV = pg.make("Pendulum-v1")


def state_of(obs: jax.Array) -> EnvState:
    angle = jnp.arctan2(obs[1], obs[0])
    return EnvState(theta=angle, theta_dot=obs[2], last_u=jnp.float32(0), time=0)


def curves(algo: pg.Algorithm, steps: int, every: int, seeds: range) -> pd.DataFrame:
    """The return of each seed, in columns, at each evaluation."""
    results = pg.sweep(
        algo, ENV, steps, seeds, evaluations=steps // every, episodes=256, progress=False
    )
    return results.to_dataframe().pivot(index="step", columns="seed", values="eval_return")


def needed(label: str, returns: pd.DataFrame, bar: float) -> tuple[np.ndarray, bool]:
    """Each run's steps, which are its budget if it misses the bar, and whether all meet it."""
    meets, budget = returns >= bar, returns.index[-1]
    steps, missed = np.where(meets.any(), meets.idxmax(), budget), (~meets.any()).sum()
    spread = "{:,.0f} ({:,.0f} to {:,.0f})".format(*kit.mean(steps))
    cells = f"at least {steps.mean():,.0f}" if missed else spread, f"{missed} of {len(steps)}"
    row(label, *cells, f"{returns.iloc[-1].mean():.0f} at {budget:,}")
    return steps, not missed


def check(seeds: range) -> bool:
    baseline = curves(pg.preset("sac", ENV), pg.preset_steps("sac", ENV), 100, seeds)
    bar = 1.1 * baseline.iloc[-1].mean()
    print(f"The bar is {bar:.0f}.")
    header("Method", "Steps to the bar", "Runs that miss it", "Final return")
    sac, _ = needed("`sac`", baseline, bar)

    def measure(
        label: str, algo: pg.Algorithm, steps: int = 800, seeds: range = seeds
    ) -> tuple[np.ndarray, bool]:
        return needed(label, curves(algo, steps, 25, seeds), bar)

    mbpo = pg.preset("mbpo", ENV)
    rough = {"model.simulator": pg.RoughSimulator(pg.make("Pendulum-v1", m=2.0), state_of)}
    # Every imagined step is kept, or a learner that balances early forgets how to swing up.
    long = mbpo.replace(horizon=50, rollouts=8, buffer_size=200_000)
    long = long.replace(**{"learner.learning_starts": 25})
    plain, plain_met = measure("`mbpo`", mbpo)
    helped, helped_met = measure("`mbpo`, long rollouts, simulator", long.replace(**rough), 500)
    unhelped, _ = measure("`mbpo`, long rollouts", long)
    measure("`mbpo`, simulator", mbpo.replace(**rough), 500)
    measure("`mbpo`'s learner alone, 40 updates a step", mbpo.learner, 2000)
    calmer = mbpo.learner.replace(num_updates=20, tau=0.02, learning_starts=100)
    measure("`sac`, 20 updates a step", calmer, 2000)
    idle = mbpo.replace(**{"model.learning_rate": 0.0})
    broken, _ = measure("`mbpo` whose model never learns", idle, 2000, seeds[:3])

    claims = (
        kit.below("A third of SAC's steps", sac.mean() / 3, plain, controls={"idle": broken}),
        kit.below("Fewer still", kit.mean(plain).low, helped, controls={"none": unhelped}),
    )
    print()
    for claim in claims:
        control = "fails, as it must" if claim.controls[0].fails else "PASSES"
        print(f"{claim.text}, {claim.expected.strip()}: {claim.verdict}. Its control {control}.")
    return plain_met and helped_met and all(claim.holds for claim in claims)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=12)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    return int(not check(range(options.first_seed, options.first_seed + options.seeds)))


if __name__ == "__main__":
    sys.exit(main())
