"""What the tests of policy gradients share."""

import jax
import numpy as np

import pgjax as pg
from pgjax.envs.finite import FiniteMDP

KEY = jax.random.key(0)


def random_mdp(seed, states=4, actions=3, ending=0.15, max_steps=120):
    """It starts in state 0, and each step ends it with probability `ending`."""
    rng = np.random.default_rng(seed)
    moves = rng.dirichlet(np.full(states, 0.5), (states + 1, actions))
    transitions = np.concatenate(
        [(1 - ending) * moves, np.full((states + 1, actions, 1), ending)], -1
    )
    rewards, corners = rng.normal(1, 1, (states + 1, actions)), np.eye(states + 1)
    return FiniteMDP(transitions, rewards, corners[0], corners[-1], max_steps=max_steps)


def flat(tree):
    return np.concatenate([np.ravel(np.asarray(leaf, float)) for leaf in jax.tree.leaves(tree)])


def with_weights(state, **parts):
    """The state with these entries of `params` filled from flat or shaped arrays."""

    def filled(part, values):
        leaves, structure = jax.tree.flatten(part)
        pieces = np.split(np.float32(values).ravel(), np.cumsum([x.size for x in leaves])[:-1])
        shaped = (piece.reshape(x.shape) for piece, x in zip(pieces, leaves, strict=True))
        return structure.unflatten(map(jax.device_put, shaped))

    changed = {name: filled(state.params[name], values) for name, values in parts.items()}
    return state.replace(params=state.params | changed)


def shaken(algo, env, seed=0, scale=0.7):
    """A fresh state with random parameters; the actor's do not depend on the critics."""
    state = algo.init(KEY, env)
    noise = {
        name: np.random.default_rng([seed, index]).normal(0, scale, flat(part).size)
        for index, (name, part) in enumerate(sorted(state.params.items()))
    }
    return with_weights(state, **noise)


def linear(name, **fields):
    return pg.algorithm(name, network=pg.Linear(), **fields)
