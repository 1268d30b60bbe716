"""The long runs behind the figures in docs/policy-gradients.md.

    python benchmarks/gradient_claims.py CLAIM [ALGORITHM ...] [--first-seed 0] [--seeds 16]

Presets were tuned on seeds from 100 up. Each score stands beside the untrained agent's, and the
exit status is 1 if that lies inside its interval.
"""

import argparse
import sys

from controls import untrained

import pgjax as pg

SAMPLED = """
reinforce reinforce-baseline qac advantage-ac td-ac ac-lambda forward-ac lstd-ac natural-ac
natural-ac-lstd npg trpo hill-climbing nelder-mead genetic cem
""".split()  # noqa: SIM905


def train(algo, env, steps, seeds, **options):
    """The runs, and the scores of the same agents before they learnt."""
    options = {"evaluations": 1, "episodes": 32, "progress": False} | options
    before = untrained(algo, env, seeds, options["episodes"], options.get("metrics"))
    return pg.sweep(algo, env, steps, seeds, **options), before


def run(name, env, seeds, changes=None, **options):
    """The same for a preset, with some fields changed."""
    algo, steps = pg.preset(name, env).replace(**changes or {}), pg.preset_steps(name, env)
    return train(algo, env, steps, seeds, **options)


def report(label, runs, score="eval_return"):
    """Print a score, and return whether it can be told from the untrained agent's."""
    results, before = runs
    row, values = results.summary(score).iloc[0], results.scores(score)["score"]
    control = pg.statistics.aggregate(before[score].to_numpy()).value
    print(
        f"{label:<44} IQM {row.iqm:.4g} [{row.iqm_low:.4g}, {row.iqm_high:.4g}]  "
        f"range {values.min():.4g} to {values.max():.4g}  diverged {row.diverged}  "
        f"untrained {control:.4g}",
        flush=True,
    )
    return control < row.iqm_low or control > row.iqm_high


def chances(index):
    """Metrics: each action's probability in one state, and the policy's exact start value."""

    def metrics(algo, state, env):
        probs = algo.policy(state, env.observations).probs
        found = {f"p{action}": p for action, p in enumerate(probs[index])}
        return found | {"value": pg.exact.expected_return(env, probs, algo.gamma)}

    return metrics


def cartpole(seeds, names):
    for name in names or SAMPLED:
        steps = pg.preset_steps(name, "CartPole-v1")
        yield report(f"{name}, {steps:,} steps", run(name, "CartPole-v1", seeds))


def pendulum(seeds, names):
    """Every update's KL divergence. The control is NPG, which has no line search."""
    trpo, steps = pg.preset("trpo", "Pendulum-v1"), pg.preset_steps("trpo", "Pendulum-v1")
    npg = pg.algorithm("npg", **{k: x for k, x in trpo.fields().items() if k != "max_backtracks"})
    options = {"evaluations": steps // trpo.steps_per_iteration(), "episodes": 0, "progress": False}
    for name, algo in (("trpo", trpo), ("npg", npg)):
        kl = pg.sweep(algo, "Pendulum-v1", steps, seeds, **options).to_dataframe()["kl"]
        print(f"{name}: largest KL {kl.max():.6f} in {kl.count():,} updates; bound {algo.max_kl}")
        yield (kl.max() <= algo.max_kl * (1 + 1e-6)) == (name == "trpo")


def queue(seeds, names):
    def gain(algo, state, env):
        probs = algo.policy(state, env.observations).probs
        return {"gain": pg.exact.evaluate_average(env, probs).gain}

    print(f"optimal gain {pg.exact.solve_average(pg.make('access-control')).gain:.6f}")
    results = run("ac-lambda", "access-control", seeds, metrics=gain, episodes=1)
    yield report("exact gain of the learned policy", results, "gain")


def corridor(seeds, names):
    for gamma, discounted in ((1.0, True), (0.5, True), (0.5, False)):
        changes = {"gamma": gamma, "discount_gradient": discounted}
        results = run("reinforce-baseline", "short-corridor", seeds, changes, metrics=chances(0))
        yield report(
            f"corridor, γ = {gamma}{'' if discounted else ' without γ^t'}: right", results, "p1"
        )


def aliased(seeds, names):
    results = run("reinforce-baseline", "aliased-gridworld", seeds, metrics=chances(1))
    yield report("aliased cells: east", results, "p1")
    yield report("aliased gridworld: value", results, "value")
    greedy = pg.algorithm("linear-sarsa", gamma=0.9, learning_rate=0.01)
    results = train(greedy, "aliased-gridworld", 500_000, seeds, metrics=chances(1))
    yield report("the same for greedy Sarsa", results, "value")


def games(seeds, names):
    for well in (False, True):
        env, moves = (
            pg.make("rock-paper-scissors", well=well),
            ("rock", "paper", "scissors", "well"),
        )
        fond_of_rock = {"network.policy_weights": (2, 0, 0, 0)[: env.num_actions]}
        results = run("ac-lambda", env, seeds, fond_of_rock, metrics=chances(0))
        for action, move in enumerate(moves[: env.num_actions]):
            yield report(f"{env.num_actions} moves: {move}", results, f"p{action}")


if __name__ == "__main__":
    claims = {
        claim.__name__: claim for claim in (cartpole, pendulum, queue, corridor, aliased, games)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("claim", choices=claims)
    parser.add_argument("algorithms", nargs="*")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=16)
    given = parser.parse_args()
    seeds = range(given.first_seed, given.first_seed + given.seeds)
    verdicts = list(claims[given.claim](seeds, given.algorithms))
    sys.exit(not all(verdicts))
