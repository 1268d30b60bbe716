"""`LearnedEnv`: a fitted dynamics model as an environment."""

import dataclasses
from typing import Annotated, Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.core import checks
from pgjax.core.config import Leaves
from pgjax.core.env import Env, Step, is_traced
from pgjax.core.errors import InputError, by_name
from pgjax.core.keys import Key
from pgjax.core.spaces import batch_shape, cast
from pgjax.core.spec import Spec
from pgjax.core.transition import check_members
from pgjax.core.trees import Obs, Params, select
from pgjax.envs.dynamics import DynamicsModel, Statistics
from pgjax.ops.normalize import Moments

_STARTS = 256


class Imagining(NamedTuple):
    """A learned environment's state: the observation, and the steps taken in the episode."""

    obs: Obs
    time: jax.Array


class LearnedEnv(Env):
    """An environment whose steps a `DynamicsModel` draws, each by a member picked at random.

    Observations stay in their space. `info["disagreement"]` is the members' standard deviation
    about the successor, in standard deviations of what they predict, and grows away from the data.
    """

    model: Annotated[DynamicsModel, checks.instance(DynamicsModel, {})]
    """The ensemble's settings."""
    declared: Annotated[Spec, checks.instance(Spec, {})]
    """The spaces and the time limit."""
    weights: Leaves
    """The members' parameters."""
    statistics: Leaves
    """The moments by which inputs and targets are standardised."""
    starts: Leaves
    """Observations `[N, ...]`. An episode begins at any one of them."""
    held_out: Leaves = None
    """From `fit_model`, the errors on steps that had no part in the fit."""
    label: str = "LearnedEnv"
    """What results call it."""

    def validate(self) -> None:
        space = self.declared.observation
        check_members("starts", self.starts, space)
        starts = cast("starts", self.starts, space)
        if len(shape := batch_shape("starts", starts, space)) != 1 or not shape[0]:
            raise InputError(
                f"starts must be observations [N, ...], but its first axes are {shape}"
            )
        if not is_traced(starts) and not all(np.isfinite(x).all() for x in jax.tree.leaves(starts)):
            raise InputError("starts holds NaN or infinity")
        self.__dict__["starts"] = starts

    @classmethod
    def of(
        cls,
        model: DynamicsModel,
        params: Params,
        statistics: Statistics,
        env: Env | Spec,
        starts: Obs = None,
    ) -> Self:
        """The model in the place of `env`, whose `reset` gives the starts unless they are given."""
        if starts is None:
            if not isinstance(env, Env):
                raise InputError(
                    "a Spec has no first observations; give starts, or the environment"
                )
            keys = jax.random.split(jax.random.key(0), _STARTS)
            starts = jax.lax.map(lambda key: env.reset(key)[0], keys)
        spec, name = (env.spec, f"{env.name}-model") if isinstance(env, Env) else (env, cls.label)
        # Stored text holds dicts of arrays, and no other pytree.
        plain = {k: {"mean": x.mean, "variance": x.variance} for k, x in statistics.items()}
        return cls(model, spec, params, plain, starts, label=name)

    @property
    def name(self) -> str:
        return self.label

    @property
    def spec(self) -> Spec:
        return self.declared

    def state_at(self, obs: Obs) -> Imagining:
        """The state at an observation, such as a real one to plan from."""
        obs = cast("obs", obs, self.spec.observation)
        return Imagining(obs, jnp.zeros(batch_shape("obs", obs, self.spec.observation), jnp.int32))

    def reset(self, key: Key) -> tuple[Obs, Imagining]:
        row = jax.random.randint(key, (), 0, len(jax.tree.leaves(self.starts)[0]))
        state = self.state_at(jax.tree.map(lambda x: jnp.asarray(x)[row], self.starts))
        return state.obs, state

    def step(self, key: Key, state: Imagining, action: jax.Array) -> Step:
        step_key, reset_key = jax.random.split(key)
        statistics = {k: Moments(jnp.float32(0), **x) for k, x in self.statistics.items()}
        action = jnp.reshape(action, self.spec.action.shape)
        rows = jax.tree.map(lambda x: jnp.asarray(x)[None], (state.obs, action))
        weights = jax.tree.map(jnp.asarray, self.weights)  # stored ones are NumPy's
        drawn = self.model.sample(self.spec, weights, statistics, step_key, *rows)
        next_obs, reward, terminated, disagreement = jax.tree.map(lambda x: x[0], drawn)
        truncated = (state.time + 1 >= self.spec.max_steps) & ~terminated
        going_on = Imagining(next_obs, state.time + 1)
        state = select(terminated | truncated, self.reset(reset_key)[1], going_on)
        info = {"disagreement": disagreement}
        return Step(state.obs, state, reward, next_obs, terminated, truncated, info)

    def parameters(self) -> dict[str, Any]:
        return {"max_steps": self.spec.max_steps, "starts": self.starts}

    def with_params(self, **changes: Any) -> Self:
        changes = by_name(f"{self.name} option", changes, self.parameters())
        limit = changes.pop("max_steps", self.spec.max_steps)
        return self.replace(declared=dataclasses.replace(self.spec, max_steps=limit), **changes)
