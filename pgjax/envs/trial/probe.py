"""`Probe`: what the trial needs to know of one kind of environment."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.core.env import Env, Step, strong
from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.spaces import Box, Leaf, named_leaves, tree_of
from pgjax.core.spec import MASK
from pgjax.core.trees import Tree
from pgjax.envs.games.versus import Versus


class Probe:
    """A `pg.Env`, whose observations come as a list with one array for each of `parts`."""

    must_end = False
    """Whether it has to end its episodes itself. Otherwise it may also be a task without end."""

    may_end_at_limit = False
    """Whether its time limit may be a termination."""

    has_unchosen_limit = False
    """Whether its time limit is only gymnax's default of one step."""

    def __init__(self, env: Any) -> None:
        self.env = env

    @property
    def parts(self) -> dict[str, Leaf]:
        """Each array of an observation, by the name that messages use."""
        space = self.env.spec.observation
        return {name: leaf for name, _, leaf in named_leaves("obs", tree_of(space), space)}

    def mask_in(self, obs: list[Tree]) -> dict[str, Tree]:
        """The observation's mask, as the part of a dict that a `Spec` reads."""
        return {MASK: obs[list(self.parts).index(f"obs[{MASK!r}]")]}

    @property
    def limit_mend(self) -> str:
        return "set truncated at that step, or raise the spec's max_steps"

    @property
    def reward_mend(self) -> str:
        for_games = (
            ", give every unfinished position a legal move, such as a pass, and keep the "
            "opponent to legal moves"
        )
        return "keep rewards finite" + for_games * isinstance(self.env, Versus)

    def culprit(self, method: str) -> str:
        """The user's code behind `reset` or `step`."""
        return f"{type(self.env).__name__}.{method}"

    def fresh(self) -> Self:
        """The same, with no trace of it in JAX's caches."""
        return self

    def with_limit(self, limit: int) -> Env | None:
        """The same program with another time limit, if there is one."""
        return None

    def diagnose(self, key: np.ndarray, action: np.ndarray) -> None:
        """After a failure, raise a more exact `InputError` if there is one."""

    def reset(self, key: Key) -> tuple[list[jax.Array], Tree]:
        outcome = self.env.reset(key)
        if not isinstance(outcome, tuple | list) or len(outcome) != 2:
            raise InputError(f"{self.culprit('reset')} must return (obs, state)")
        return self._observation("reset", "obs", outcome[0]), strong(outcome[1])

    def step(self, key: Key, state: Tree, action: jax.Array) -> Step:
        step = self.env.step(key, state, action)
        if not isinstance(step, Step):
            raise InputError(
                f"{self.culprit('step')} must return pg.Step(obs, state, reward, next_obs, "
                "terminated, truncated)"
            )
        reward = self._array("step", "reward", step.reward, (), "iuf", "one number")
        terminated, truncated = (
            self._array("step", name, getattr(step, name), (), "b", "one bool")
            for name in ("terminated", "truncated")
        )
        obs = self._observation("step", "obs", step.obs)
        next_obs = self._observation("step", "next_obs", step.next_obs)
        is_named = isinstance(step.info, dict) and all(isinstance(name, str) for name in step.info)
        if not is_named or any(isinstance(x, str) for x in jax.tree.leaves(step.info)):
            raise InputError(f"{self.culprit('step')} must return info as a dict of named arrays")
        reward = reward.astype(jnp.float32)
        return Step(obs, strong(step.state), reward, next_obs, terminated, truncated)

    def _observation(self, method: str, name: str, value: Tree) -> list[jax.Array]:
        arrays, prefix = [], f"{self.culprit(method)} returns "
        for label, part, space in named_leaves(prefix + name, value, self.env.spec.observation):
            if not isinstance(space, Box):
                many = f"integers of shape {space.shape}" if space.shape else "one integer"
                kinds, wanted = "iu", f"{many}, as the spec has {space}"
            else:
                kinds, wanted = "biuf", f"an array of shape {space.shape}, as the spec declares"
            arrays.append(
                self._array(method, label.removeprefix(prefix), part, space.shape, kinds, wanted)
            )
        return arrays

    def _array(
        self, method: str, name: str, value: Tree, shape: tuple[int, ...], kinds: str, wanted: str
    ) -> jax.Array:
        given = f"a {type(value).__name__}"
        if isinstance(value, int | float) or hasattr(value, "dtype"):
            array = strong(value)
            kind = "f" if jnp.issubdtype(array.dtype, jnp.floating) else array.dtype.kind
            if array.shape == shape and kind in kinds:
                return array
            given = f"{array.dtype} of shape {array.shape}"
        raise InputError(f"{self.culprit(method)} returns {name} as {given}; return {wanted}")
