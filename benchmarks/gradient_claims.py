"""The long runs behind the figures in docs/policy-gradients.md.

    python benchmarks/gradient_claims.py CLAIM [ALGORITHM ...] [--first-seed 0] [--seeds 16]

Presets were tuned on seeds from 100 up.
"""

import argparse

import jax

import pgjax as pg

SAMPLED = """
reinforce reinforce-baseline qac advantage-ac td-ac ac-lambda forward-ac lstd-ac natural-ac
natural-ac-lstd npg trpo hill-climbing nelder-mead genetic cem
""".split()  # noqa: SIM905


def run(name, env, seeds, changes=None, **options):
    """A preset's runs, with some fields changed."""
    algo, steps = pg.preset(name, env).replace(**changes or {}), pg.preset_steps(name, env)
    options = {"evaluations": 1, "episodes": 32, "progress": False} | options
    return pg.sweep(algo, env, steps, seeds, **options)


def report(label, results, score="eval_return"):
    row, values = results.summary(score).iloc[0], results.scores(score)["score"]
    print(
        f"{label:<44} IQM {row.iqm:.4g} [{row.iqm_low:.4g}, {row.iqm_high:.4g}]  "
        f"range {values.min():.4g} to {values.max():.4g}  diverged {row.diverged}",
        flush=True,
    )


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
        report(f"{name}, {steps:,} steps", run(name, "CartPole-v1", seeds))


def pendulum(seeds, names):
    """One row of the log for each iteration, so that every update's KL divergence is seen."""
    algo, steps = pg.preset("trpo", "Pendulum-v1"), pg.preset_steps("trpo", "Pendulum-v1")
    rows = steps // algo.steps_per_iteration() + 1
    results = run("trpo", "Pendulum-v1", seeds, evaluations=rows, episodes=1)
    kl = results.to_dataframe()["kl"]
    print(f"largest KL {kl.max():.6f} in {kl.count():,} updates; the bound is {algo.max_kl}")
    env, key = pg.make("Pendulum-v1"), jax.random.key(0)
    returns = [pg.evaluate(*results.agent(seed), env, key).mean() for seed in seeds]
    iqm, low, high = pg.statistics.aggregate(returns)
    print(f"IQM {iqm:.1f} [{low:.1f}, {high:.1f}]  range {min(returns):.1f} to {max(returns):.1f}")


def queue(seeds, names):
    def gain(algo, state, env):
        probs = algo.policy(state, env.observations).probs
        return {"gain": pg.exact.evaluate_average(env, probs).gain}

    print(f"optimal gain {pg.exact.solve_average(pg.make('access-control')).gain:.6f}")
    results = run("ac-lambda", "access-control", seeds, metrics=gain, episodes=1)
    report("exact gain of the learned policy", results, "gain")


def corridor(seeds, names):
    for gamma, discounted in ((1.0, True), (0.5, True), (0.5, False)):
        changes = {"gamma": gamma, "discount_gradient": discounted}
        results = run("reinforce-baseline", "short-corridor", seeds, changes, metrics=chances(0))
        report(f"corridor, γ = {gamma}{'' if discounted else ' without γ^t'}: right", results, "p1")


def aliased(seeds, names):
    results = run("reinforce-baseline", "aliased-gridworld", seeds, metrics=chances(1))
    report("aliased cells: east", results, "p1")
    report("aliased gridworld: value", results, "value")
    greedy = pg.algorithm("linear-sarsa", gamma=0.9, learning_rate=0.01)
    options = {"evaluations": 1, "metrics": chances(1), "progress": False}
    report(
        "the same for greedy Sarsa",
        pg.sweep(greedy, "aliased-gridworld", 500_000, seeds, **options),
        "value",
    )


def games(seeds, names):
    for well in (False, True):
        env, moves = (
            pg.make("rock-paper-scissors", well=well),
            ("rock", "paper", "scissors", "well"),
        )
        fond_of_rock = {"network.policy_weights": (2, 0, 0, 0)[: env.num_actions]}
        results = run("ac-lambda", env, seeds, fond_of_rock, metrics=chances(0))
        for action, move in enumerate(moves[: env.num_actions]):
            report(f"{env.num_actions} moves: {move}", results, f"p{action}")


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
    claims[given.claim](range(given.first_seed, given.first_seed + given.seeds), given.algorithms)
