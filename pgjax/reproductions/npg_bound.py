"""Agarwal et al. 2021, theorem 5.3: the natural gradient's gap is bounded at every iteration.

gap ≤ log|A| / (ηT) + 1 / ((1 − γ)² T), on random MDPs with rewards in [0, 1].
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
def objectives(algo: Any, mdp: Any) -> jax.Array:
    state = algo.init(jax.random.key(0), mdp)
    return jax.lax.scan(lambda s, _: algo.step(s, mdp), state, length=ITERATIONS + 1)[1][
        "objective"
    ]


def gaps(eta: float, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    transitions = rng.dirichlet(np.full(STATES, 0.5), (STATES, ACTIONS))
    mdp = pg.FiniteMDP(transitions, rng.random((STATES, ACTIONS)))
    algo = pg.ExactNPG(gamma=GAMMA, learning_rate=eta / (1 - GAMMA))
    return mdp.start @ pg.exact.solve(mdp, GAMMA).values - np.asarray(objectives(algo, mdp))[1:]


def run() -> kit.Outcome:
    labels = {"xlabel": "Iteration T", "ylabel": "V* − V", "xscale": "log", "yscale": "log"}
    figure, axes = kit.figure(
        *(labels | {"title": f"η = {eta}", "ylim": (1e-4, 1e3)} for eta in ETAS)
    )
    iterations, claims = np.arange(1, ITERATIONS + 1), []
    for ax, eta in zip(axes, ETAS, strict=True):
        bound = (np.log(ACTIONS) / eta + 1 / (1 - GAMMA) ** 2) / iterations
        found = np.array([gaps(eta, seed) for seed in range(INSTANCES)])
        kit.lines(ax, iterations, ("Bound", "Gap"), (bound, found))
        claims.append(kit.below(f"Largest gap over its bound, η = {eta}", 1, (found / bound).max()))
        claims.append(kit.below(f"Largest fall in value, η = {eta}", 1e-4, np.diff(found).max()))
    return kit.Outcome(claims, figure)
