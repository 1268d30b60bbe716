"""Rough simulators, whose steps a `DynamicsModel` corrects."""

from typing import Annotated

import jax
import jax.numpy as jnp

from pgjax.core import checks
from pgjax.core.checks import Function
from pgjax.core.config import Config
from pgjax.core.env import Env
from pgjax.core.errors import InputError
from pgjax.core.spaces import Box, Leaf, cast, named_leaves, zeros
from pgjax.core.spec import Spec
from pgjax.core.transition import harmless_successor
from pgjax.core.trees import Obs, Tree

FLAG = Box((), dtype=bool)


class RoughSimulator(Config):
    """An environment as a function from an observation and an action to what follows.

    Its random numbers are fixed, so a model learns all the noise.

    >>> maze = pg.gridworld("S.G")
    >>> [x.item() for x in pg.RoughSimulator(maze, maze.state_at)(jnp.int32(1), jnp.int32(1))]
    [2, 1.0, True]
    """

    env: Annotated[Env, checks.instance(Env, {})]
    """The environment. It has the real one's spaces, and parameters that may be wrong."""
    state_of: Function
    """Maps one observation to the state of `env` that it shows."""

    def validate(self) -> None:
        if self.env.on_host:
            raise InputError(
                f"{self.env.name} steps in Python, and cannot be put into a state; give the model "
                "a JAX function of (obs, action) as its simulator"
            )

    def __call__(self, obs: Obs, action: jax.Array) -> tuple[Obs, jax.Array, jax.Array]:
        """The successor, the reward, and whether the step terminates."""
        key, state = jax.random.key(0), self.state_of(obs)
        wanted: Tree = jax.tree.structure(jax.eval_shape(self.env.reset, jax.random.clone(key))[1])
        if wanted != (given := jax.tree.structure(state)):
            raise InputError(f"state_of gives {given}, but a state of {self.env.name} is {wanted}")
        step = self.env.step(key, state, action)
        return step.next_obs, step.reward, step.terminated


def scalars(source: str, given: Tree, space: Leaf) -> jax.Array:
    """One number for each step, `[B]`."""
    if not isinstance(given, jax.Array) or given.size != len(given):
        shape = jax.tree.map(lambda x: x.shape[1:], given)
        raise InputError(f"{source} must be one number for a step, but has shape {shape}")
    return given.reshape(-1).astype(space.dtype)


def simulated(simulator: Function, spec: Spec, obs: Obs, action: jax.Array) -> dict[str, Tree]:
    """A simulator's `next_obs` and, if it gives them, its `reward` and `terminated`."""
    found = jax.vmap(simulator)(obs, action)
    next_obs, *more = found if isinstance(found, tuple) else (found,)
    if len(more) > 2:
        raise InputError("simulator must give next_obs, and may add the reward and terminated")
    for name, array, leaf in named_leaves("the simulator's next_obs", next_obs, spec.observation):
        if (shape := jnp.shape(array)[1:]) != leaf.shape:
            raise InputError(f"{name} has shape {shape}, but the environment has {leaf}")
    guesses = {
        name: scalars(f"the simulator's {name}", given, space)
        for name, space, given in zip(("reward", "terminated"), (Box(()), FLAG), more, strict=False)
    }
    ended: Tree = guesses.get("terminated", zeros(FLAG, len(action)))
    next_obs = cast("next_obs", next_obs, spec.observation)
    return guesses | {"next_obs": harmless_successor(next_obs, ended, spec.observation)}
