"""What the tests of policy gradients share."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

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
    return np.asarray(ravel_pytree(tree)[0], float)


def shaken(algo, env, seed=0, scale=0.7):
    """A fresh state with random parameters; the actor's do not depend on the critics."""
    state = algo.init(KEY, env)

    def noisy(part, index):
        values, unravel = ravel_pytree(part)
        noise = np.random.default_rng([seed, index]).normal(0, scale, values.shape)
        return unravel(jnp.asarray(noise, jnp.float32))

    names = sorted(state.params)
    return state.replace(params={k: noisy(state.params[k], i) for i, k in enumerate(names)})


def with_weights(state, **parts):
    """The state with these entries of `params` filled from flat or shaped arrays."""
    filled = {
        name: ravel_pytree(state.params[name])[1](jnp.asarray(np.ravel(values), jnp.float32))
        for name, values in parts.items()
    }
    return state.replace(params=state.params | filled)


def linear(name, **fields):
    return pg.algorithm(name, network=pg.Linear(), **fields)
