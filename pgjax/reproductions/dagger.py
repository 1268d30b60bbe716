"""Ross et al. 2011: cloning's cost grows with the square of the horizon, and DAgger's linearly.

A walker slips from its path to the verge with chance ε at each step, and pays 1 for each step off
the path. From the verge one action leads back, and the other into a ditch for good. Demonstrations
show no slips, so only DAgger learns which. Policies are scored as they sample, so no tie decides.
"""

from typing import Any

import jax
import numpy as np

import pgjax as pg
from pgjax.reproductions import kit

EPSILON, STEPS, RUNS = 0.01, 16_000, 5
PATH, VERGE, DITCH = range(3)
HORIZONS = np.arange(10, 101, 10)


def expert(obs: jax.Array) -> jax.Array:
    return (obs == VERGE).astype(int)


def junk_expert(obs: jax.Array) -> jax.Array:
    return 0 * obs


def walk() -> pg.FiniteMDP:
    transitions = np.zeros((3, 2, 3))
    transitions[PATH, 0] = transitions[VERGE, 1] = 1 - EPSILON, EPSILON, 0
    transitions[PATH, 1, VERGE] = transitions[VERGE, 0, DITCH] = transitions[DITCH, :, DITCH] = 1
    return pg.FiniteMDP(transitions, transitions[..., PATH] - 1, [1, 0, 0], max_steps=100)


def guessing_cost(horizon: int) -> float:
    """The cost of a walker that is right on the path and tosses a coin on the verge."""
    chain = np.array(
        [[1 - EPSILON, EPSILON, 0], [(1 - EPSILON) / 2, EPSILON / 2, 1 / 2], [0, 0, 1]]
    )
    return sum(1 - np.linalg.matrix_power(chain, t + 1)[PATH, PATH] for t in range(horizon))


def costs(algo: pg.Algorithm, state: pg.TrainState, env: pg.FiniteMDP) -> np.ndarray:
    probs = kit.action_probs(algo, state, env.observations)
    return -np.array([pg.exact.expected_return(env, probs, 1.0, T) for T in HORIZONS.tolist()])


def run() -> kit.Outcome:
    path = walk()
    shared: dict[str, Any] = {"network": pg.Linear(), "learning_rate": 0.3}
    shown = pg.Demonstrations([PATH], [0])
    algos: dict[str, pg.Algorithm] = {
        "Cloning": pg.BehaviourCloning(demonstrations=shown, **shared),
        "Cloning of junk": pg.BehaviourCloning(demonstrations=shown.replace(action=[1]), **shared),
        "DAgger": pg.DAgger(expert=expert, buffer_size=4096, **shared),
        "DAgger with a junk expert": pg.DAgger(expert=junk_expert, buffer_size=4096, **shared),
    }
    results = kit.logged(algos, path, STEPS, RUNS, 1)
    found = np.array(
        [
            [costs(*results.agent(seed, algorithm=name), path) for seed in range(RUNS)]
            for name in algos
        ]
    )
    cloning, junk_cloning, dagger, junk_dagger = found[..., -1]
    # The horizons span a factor of ten.
    cloning_power, _, dagger_power, _ = np.log10(found[..., -1] / found[..., 0])
    claims = [
        kit.near(
            "Power of the horizon in cloning's cost",
            2,
            cloning_power,
            0.25,
            source=kit.PUBLISHED,
            controls={"DAgger": dagger_power},
        ),
        kit.near(
            "In DAgger's",
            1,
            dagger_power,
            0.05,
            source=kit.PUBLISHED,
            controls={"cloning": cloning_power},
        ),
        kit.near(
            "Cloning's cost over 100 steps",
            guessing_cost(100),
            cloning,
            0.01 * guessing_cost(100),
            source=kit.COMPUTED,
            controls={"junk demonstrations": junk_cloning},
        ),
        kit.near(
            "DAgger's",
            100 * EPSILON,
            dagger,
            0.01,
            source=kit.COMPUTED,
            controls={"a junk expert": junk_dagger},
        ),
    ]
    figure, (ax,) = kit.figure(
        {"xlabel": "Horizon", "ylabel": "Expected cost", "xscale": "log", "yscale": "log"}
    )
    kit.lines(ax, HORIZONS, list(algos)[::2], found[::2], marker="o")
    return kit.Outcome(claims, figure)
