"""Agarwal et al. 2021, theorem 5.3: the natural gradient's gap is bounded at every iteration.

gap ≤ log|A| / (ηT) + 1 / ((1 − γ)² T), for any MDP with rewards in [0, 1]. On random MDPs the plain
gradient meets the bound too. On a combination lock, whose far states it seldom sees, it does not.
"""

from typing import Any

import jax
import numpy as np

import pgjax as pg
from pgjax.reproductions import kit

GAMMA, ITERATIONS, INSTANCES = 0.9, 300, 20
STATES, ACTIONS = 10, 4
ETAS = 0.01, 0.1


@jax.jit
def objectives(algo: pg.Algorithm, mdp: pg.FiniteMDP) -> jax.Array:
    state = algo.init(jax.random.key(0), mdp)
    return jax.lax.scan(lambda s, _: algo.step(s, mdp), state, length=ITERATIONS + 1)[1][
        "objective"
    ]


def random_mdp(seed: int) -> pg.FiniteMDP:
    rng = np.random.default_rng(seed)
    transitions = rng.dirichlet(np.full(STATES, 0.5), (STATES, ACTIONS))
    return pg.FiniteMDP(transitions, rng.random((STATES, ACTIONS)))


def lock(length: int) -> pg.FiniteMDP:
    """`length` right actions in a row open it, and it then pays for ever. A wrong one resets it."""
    transitions, rewards = (
        np.zeros((length + 1, ACTIONS, length + 1)),
        np.zeros((length + 1, ACTIONS)),
    )
    for state, action in np.ndindex(length, ACTIONS):
        transitions[state, action, state + 1 if action == state % ACTIONS else 0] = 1
    transitions[length, :, length] = rewards[length] = 1
    return pg.FiniteMDP(transitions, rewards, np.eye(length + 1)[0])


def gaps(algo: pg.Algorithm, mdps: list[pg.FiniteMDP]) -> np.ndarray:
    """`[mdps, iterations]`."""
    return np.array(
        [
            mdp.start @ pg.exact.solve(mdp, GAMMA).values - np.asarray(objectives(algo, mdp))[1:]
            for mdp in mdps
        ]
    )


def run() -> kit.Outcome:
    labels = {"xlabel": "Iteration T", "ylabel": "V* − V", "xscale": "log", "yscale": "log"}
    figure, axes = kit.figure(
        *(labels | {"title": f"η = {eta}", "ylim": (1e-4, 1e3)} for eta in ETAS)
    )
    mdps = [lock(STATES - 1), *map(random_mdp, range(INSTANCES))]
    iterations, claims = np.arange(1, ITERATIONS + 1), []
    for ax, eta in zip(axes, ETAS, strict=True):
        bound = (np.log(ACTIONS) / eta + 1 / (1 - GAMMA) ** 2) / iterations
        settings: dict[str, Any] = {"gamma": GAMMA, "learning_rate": eta / (1 - GAMMA)}
        natural, plain = gaps(pg.ExactNPG(**settings), mdps), gaps(pg.ExactPG(**settings), mdps[:1])
        names = "Bound", "Natural, random MDPs", "Natural, the lock", "Plain, the lock"
        kit.lines(ax, iterations, names, (bound, natural[1:], natural[0], plain))
        claims += [
            kit.below(
                f"Largest gap over its bound, η = {eta}",
                1,
                (natural / bound).max(),
                source=kit.PUBLISHED,
                controls={"plain gradient": (plain / bound).max()},
            ),
            kit.below(
                f"Largest fall in value, η = {eta}",
                1e-4,
                np.diff(natural).max(),
                source=kit.COMPUTED,
            ),
        ]
    return kit.Outcome(claims, figure)
