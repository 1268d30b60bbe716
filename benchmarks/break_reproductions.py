"""Break each reproduction's update rule or solver on purpose, and see that it then fails.

    python benchmarks/break_reproductions.py [NAME ...] [--out FOLDER]

Each runs as it is and then broken, in fresh processes. A fault is caught if a claim that held now
misses its value; a crash or a wider interval does not count. The exit status is 1 if one is not
caught. `--out` keeps the figures and the claims of the unbroken runs.
"""

import argparse
import multiprocessing
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
from common import header, row

import pgjax as pg
from pgjax import reproductions
from pgjax.exact.gradients import Analysis
from pgjax.reproductions.kit import Claim, Verdict


class Fault(NamedTuple):
    """`change(original, *arguments)` takes the place of `owner.name`."""

    text: str
    owner: Any
    name: str
    change: Callable[..., Any]

    def plant(self) -> None:
        original = getattr(self.owner, self.name)

        def broken(*arguments: Any, **options: Any) -> Any:
            return self.change(original, *arguments, **options)

        setattr(self.owner, self.name, broken)
        # Modules that imported a function by name hold their own reference to it.
        for name, module in list(sys.modules.items()):
            if name.startswith("pgjax.") and vars(module).get(self.name) is original:
                setattr(module, self.name, broken)


PLAIN_GRADIENT = Fault(
    "The plain gradient for the natural one",
    Analysis,
    "natural_gradient",
    lambda _, found, damping: found.gradient(found.advantages),
)
FAULTS = {
    "access-control": Fault(
        "δ leaves out the average reward",
        pg.Sarsa,
        "error",
        lambda error, algo, state, step: error(algo, state, step) + state.average_reward,
    ),
    "active-learning": Fault(
        "Untried actions get no optimism", pg.Optimistic, "__call__", lambda _, rule, q, visits: q
    ),
    "aliased-gridworld": Fault(
        "The return is only the next reward",
        sys.modules[pg.Reinforce.__module__],
        "sums_ahead",
        lambda sums, rewards, gamma, batch: sums(rewards, 0.0, batch),
    ),
    "baird": Fault("No importance weights", pg.LinearTD, "ratio", lambda *_: 1.0),
    "bias-and-variance": Fault(
        "Traces decay by λ, not γλ",
        pg.ForwardActorCritic,
        "decay",
        lambda _, algo, lambda_: lambda_,
    ),
    "causal-irl": Fault(
        "The learner's visits count a tenth less",
        pg.MaxEntIRL,
        "update",
        lambda update, algo, state, x: update(algo, state, x._replace(learner=0.9 * x.learner)),
    ),
    "changing-mazes": Fault(
        "Dyna-Q+ plans without its bonus",
        pg.DynaQPlus,
        "imagine",
        lambda _, *x: pg.DynaQ.imagine(*x),
    ),
    "cleanrl": Fault(
        "Targets do not bootstrap",
        pg.ops,
        "td_target",
        lambda target, reward, later, *rest, **how: target(reward, 0 * later, *rest, **how),
    ),
    "cliff-walking": Fault(
        "Q-learning takes the mean for the maximum",
        pg.QLearning,
        "next_value",
        lambda _, algo, state, step: algo.estimates(state, step.next_obs).mean(),
    ),
    "dagger": Fault(
        "Each label goes with the next observation",
        pg.DAgger,
        "gradient_step",
        lambda step, algo, state, x: step(algo, state, x._replace(action=jnp.roll(x.action, 1))),
    ),
    "dyna-maze": Fault("Planning changes nothing", pg.DynaQ, "_plan", lambda _, algo, state: state),
    "four-by-three": Fault(
        "Policy iteration never improves",
        sys.modules[pg.exact.solve.__module__],
        "improved",
        lambda _, actions, best: actions,
    ),
    "gradient-bandit": Fault(
        "The score leaves out its mean",
        pg.ops,
        "softmax_score",
        lambda _, weights, features, action: features[action],
    ),
    "kakade": PLAIN_GRADIENT,
    "mountain-car": Fault(
        "A quarter of the step size", pg.LinearSarsa, "rate", lambda rate, *x: rate(*x) / 4
    ),
    "natural-actor-critic": Fault(
        "The natural actor's critic does not bootstrap",
        pg.NaturalActorCritic,
        "td_error",
        lambda error, algo, state, critic, weights, step: error(
            algo, state, critic, weights, step.replace(terminated=jnp.ones_like(step.terminated))
        ),
    ),
    "nineteen-state-walk": Fault(
        "Traces are cut after every step",
        pg.TD,
        "update",
        lambda update, algo, state, x: update(algo, state, x.replace(truncated=~x.terminated)),
    ),
    "npg-bound": PLAIN_GRADIENT,
    "passive-learning": Fault(
        "ADP discounts by 0.9",
        pg.PassiveADP,
        "sweep",
        lambda sweep, algo, state, values: sweep(algo, state, 0.9 * values),
    ),
    "random-walk": Fault(
        "TD discounts by 0.9", pg.TD, "next_value", lambda value, *x: 0.9 * value(*x)
    ),
    "rock-paper-scissors": Fault(
        "The actor descends",
        pg.ActorCriticLambda,
        "advantage",
        lambda advantage, *x: -advantage(*x),
    ),
    "short-corridor": Fault(
        "Returns are discounted by 0.5",
        pg.ops,
        "discounted_returns",
        lambda returns, reward, done, gamma: returns(reward, done, 0.5),
    ),
    "softmax-escape": Fault(
        "The natural gradient for the plain one",
        pg.ExactPG,
        "direction",
        lambda _, algo, found: found.natural_gradient(0.0),
    ),
}
# Two runs are enough to see that these have stopped learning.
FEWER_RUNS = {"cleanrl": 2}


def intact(name: str, out: Path | None) -> list[Claim]:
    claims = pg.reproduce(name, out).claims
    if out:
        (out / f"{name}.txt").write_text("\n".join(map(str, claims)) + "\n", "utf-8")
    return claims


def broken(name: str) -> list[Claim]:
    module = reproductions.module(name)
    FAULTS[name].plant()
    if name in FEWER_RUNS:
        module.RUNS = FEWER_RUNS[name]
    return module.run().claims


def main() -> int:
    known = [name for name in reproductions.names() if name not in reproductions.BY_NAME_ONLY]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="by default those of `pgjax reproduce all`")
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    if unknown := set(options.names or known) - set(FAULTS):
        parser.error(f"there is no fault for: {', '.join(sorted(unknown))}")
    header("Reproduction", "Claims that hold", "Fault", "Of those, it fails")
    fresh, missed = multiprocessing.get_context("forkserver"), []
    with ProcessPoolExecutor(1, fresh, max_tasks_per_child=1) as pool:
        for name in options.names or known:
            before = pool.submit(intact, name, options.out).result()
            after = pool.submit(broken, name).result()
            pairs = [(old, new) for old, new in zip(before, after, strict=False) if old.holds]
            caught = sum(
                old.text == new.text and new.verdict is Verdict.FAILS for old, new in pairs
            )
            held = f"{sum(claim.holds for claim in before)} of {len(before)}"
            row(f"`{name}`", held, FAULTS[name].text, caught)
            missed += [] if caught else [name]
    print(f"\nNot caught: {', '.join(missed)}" if missed else "\nEvery fault is caught.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
