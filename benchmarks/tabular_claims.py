"""What the tabular and planning algorithms achieve over many seeds, against exact answers.

    python benchmarks/tabular_claims.py [NAME ...] [--seeds 100] [--first-seed 0]

The settings were chosen on seeds from 1000 on, and on Garnets with such seeds. Each table has a
control: an agent that has not learnt, or that does not search.
"""

import argparse
import re
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd
from controls import untrained

import pgjax as pg
from pgjax import Optimistic, Softmax, VisitSchedule, exact
from pgjax._cpu.compiling import compile_for
from pgjax.experiments.presets import tables

CLAIMS: dict[str, Callable[..., Any]] = {}
_COMPILED: dict[Any, Any] = {}


def claim(function: Callable[..., Any]) -> Callable[..., Any]:
    CLAIMS[function.__name__] = function
    return function


def logs(algos: Any, env: Any, steps: int, seeds: range, rows: int = 1, **how: Any) -> pd.DataFrame:
    """The exact scores of every run, `rows` times."""
    options = {"evaluations": rows, "episodes": 1, "metrics": exact.metrics, "progress": False}
    log = pg.sweep(algos, env, steps, seeds, **options | how).to_dataframe()
    runs = [
        column for column in ("algorithm", "env", "seed", *how.get("grid", ())) if column in log
    ]
    return log.assign(row=log.groupby(runs).cumcount() + 1)


def decisions(algo: Any, state: Any, states: int) -> np.ndarray:
    """The policy in the first states. Compiled as training is, searches run ten times faster."""
    key = jax.tree.structure((algo, state)), states
    if key not in _COMPILED:

        def policy(algo: Any, state: Any) -> jax.Array:
            return algo.policy(state, np.arange(states)).probs

        _COMPILED[key] = compile_for(jax.devices()[0], policy, (algo, state), "kernel")
    return np.asarray(_COMPILED[key](algo, state))


@claim
def passive(seeds: range) -> Any:
    """4×3 world, best policy, γ = 1: RMS error of U(1,1) after about 20, 100 and 500 trials."""
    world = pg.make("four-by-three")
    best, start = exact.solve(world, 1.0), int(world.start.argmax())
    given = {"target_policy": best.policy, "gamma": 1.0}
    algos = {name: pg.algorithm(name, **given) for name in ("passive-adp", "direct-utility")}
    algos["lstd"] = pg.algorithm("lstd", num_steps=1, **given)
    algos["td"] = pg.algorithm("td", learning_rate=VisitSchedule(steps=60), **given)

    def error(algo: Any, state: Any, env: Any) -> dict[str, Any]:
        return {"squared": (algo.value(state, start) - best.values[start]) ** 2}

    steps = round(500 * exact.occupancy(world, best.policy, 1.0).sum())
    log = logs(algos, world, steps, seeds, 25, metrics=error)
    log = log.assign(trials=20 * log.row).query("trials in (20, 100, 500)")
    squared = log.pivot_table("squared", "algorithm", "trials")
    squared.loc["untrained"] = untrained(algos["td"], world, seeds[:1], 0, error).squared[0]
    return squared**0.5


@claim
def exploration(seeds: range) -> Any:
    """4×3 world, γ = 1, 5,000 steps: the policy's loss, and the share of runs above 0.05."""
    ways = {
        "greedy": {"epsilon": 0.0},
        "ε = 1 / N(s)": {"epsilon": VisitSchedule()},
        "ε = 1 / (1 + N(s) / 50)": {"epsilon": VisitSchedule(steps=50)},
        "R⁺ = 2, Nₑ = 5": {"exploration": Optimistic(2.0, 5)},
        "R⁺ = 2, Nₑ = 30": {"exploration": Optimistic(2.0, 30)},
    }
    algos = {name: pg.algorithm("adp", gamma=1.0, **way) for name, way in ways.items()}
    before = untrained(algos["greedy"], "four-by-three", seeds, 0, exact.metrics)
    log = pd.concat(
        [logs(algos, "four-by-three", 5000, seeds), before.assign(algorithm="untrained")]
    )
    loss = log.groupby("algorithm").policy_loss
    return loss.agg(["mean", "median", "max", ("stuck", lambda x: (x > 0.05).mean())])


@claim
def control(seeds: range, only: str = "") -> Any:
    """A new Garnet(30, 4, 2, 0.1) a run, γ = 0.9: the loss as a share of a random policy's."""
    rate, fading = VisitSchedule(steps=30), pg.LinearSchedule(1.0, 0.02, 300_000)
    decaying = pg.InverseSchedule(0.3, 0.0, 10_000)
    tabular = {"learning_rate": rate, "epsilon": fading}
    linear = {"learning_rate": decaying, "epsilon": fading}
    settings = {
        "q-learning, untrained": (0, tabular),
        "q-learning": (300_000, tabular),
        "q-learning, softmax": (300_000, {"learning_rate": rate, "exploration": Softmax(2.0)}),
        "q-learning, optimistic": (
            300_000,
            {"learning_rate": rate, "exploration": Optimistic(30.0, 300)},
        ),
        "sarsa": (300_000, tabular),
        "sarsa, λ = 0.5": (300_000, tabular | {"td_lambda": 0.5}),
        "expected-sarsa": (300_000, tabular),
        "differential-sarsa": (300_000, tabular | {"reward_learning_rate": 0.001}),
        "active-td": (300_000, tabular),
        "linear-q": (300_000, linear),
        "linear-sarsa": (300_000, linear),
        "adp": (10_000, {"exploration": Optimistic(30.0, 30)}),
        "dyna-q": (10_000, {"learning_rate": 0.03, "epsilon": 0.5}),
        "dyna-q-plus": (10_000, {"learning_rate": 0.03, "epsilon": 0.5}),
        "mcts-learned": (3000, {"epsilon": 1.0, "simulations": 4, "depth": 1}),
    }
    mdps = [pg.make("garnet", seed=seed) for seed in seeds]
    uniform, rows = np.full((30, 4), 0.25), {}
    for label, (steps, fields) in settings.items():
        if not re.search(only, label):
            continue
        is_average = label == "differential-sarsa"
        algo = pg.algorithm(label.partition(",")[0], gamma=1.0 if is_average else 0.9, **fields)
        # Random steps need no search, so the planner thinks hard only when it is scored.
        actor = algo.replace(simulations=1000, depth=20) if "simulations" in fields else algo
        shares = []
        for seed, mdp in zip(seeds, mdps, strict=True):
            key = jax.random.key(seed)
            state = (
                pg.train(algo, mdp, key, steps, evaluations=0)[0] if steps else algo.init(key, mdp)
            )
            best = exact.solve_average(mdp) if is_average else exact.solve(mdp, 0.9)
            top, learned, random = (
                exact.evaluate_average(mdp, x).gain
                if is_average
                else exact.expected_return(mdp, x, 0.9)
                for x in (best.policy, decisions(actor, state, 30), uniform)
            )
            shares.append((top - learned) / (top - random))
        rows[label] = {"steps": steps, "mean": np.mean(shares), "worst": np.max(shares)}
    return pd.DataFrame(rows).T


@claim
def mcts(seeds: range) -> Any:
    """A new Garnet a seed, γ = 0.9, two states of each: how often the best action is chosen."""
    rows, mdps = {}, [pg.make("garnet", seed=seed) for seed in seeds]
    solutions = [exact.solve(mdp, 0.9) for mdp in mdps]
    guessing = np.array([best.values[:2, None] - best.q_values[:2] for best in solutions])
    rows["a random action"] = {"best": np.mean(guessing < 1e-9), "regret": guessing.mean()}
    for simulations in (8, 64, 512, 4096, 16384):
        algo, regrets = pg.algorithm("mcts", gamma=0.9, simulations=simulations, depth=30), []
        for seed, mdp, best in zip(seeds, mdps, solutions, strict=True):
            state = algo.init(jax.random.key(seed), mdp)
            chosen = decisions(algo, state, 2).argmax(-1)
            regrets += list(best.values[:2] - best.q_values[[0, 1], chosen])
        rows[simulations] = {"best": np.mean(np.array(regrets) < 1e-9), "regret": np.mean(regrets)}
    return pd.DataFrame(rows).T


@claim
def presets(seeds: range) -> Any:
    """Every preset on a finite MDP or mountain car: the means of the last row, over 20 seeds."""
    families = tuple(f"pgjax.algorithms.{x}" for x in ("tabular", "planning", "value.l"))
    rows = {}
    for name in pg.algorithm_names():
        for env in tables(name) if type(pg.algorithm(name)).__module__.startswith(families) else ():
            is_exact = hasattr(pg.make(env), "successors") and "mcts" not in name
            options = {
                "evaluations": 1,
                "episodes": 4,
                "metrics": exact.metrics if is_exact else None,
            }
            log = pg.sweep(name, env, seeds=seeds[:20], progress=False, **options).to_dataframe()
            columns = ["train_return", "eval_return", "policy_loss", "value_error", "diverged"]
            before = untrained(pg.preset(name, env), env, seeds[:2], 4, options["metrics"])
            after, before = (x.reindex(columns=columns).astype(float).mean() for x in (log, before))
            rows[name, env] = pd.concat([after, before[columns[1:4]].add_prefix("untrained_")])
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(CLAIMS)}; by default all")
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--only", default="", help="a pattern for the rows of control")
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    for name in options.names or CLAIMS:
        table = control(seeds, options.only) if name == "control" else CLAIMS[name](seeds)
        print(f"\n{name}. {CLAIMS[name].__doc__}\n{table.round(4).to_string()}", flush=True)
