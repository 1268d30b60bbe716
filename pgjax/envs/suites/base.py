"""What the adapters of Craftax, Jumanji and xminigrid share."""

import copy
import dataclasses
from collections.abc import Mapping
from importlib import metadata
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from pgjax.core import checks
from pgjax.core.config import Config
from pgjax.core.env import Env, Step, is_traced, strong
from pgjax.core.errors import InputError, by_name
from pgjax.core.keys import Key
from pgjax.core.trees import Obs, Tree
from pgjax.envs.restarts import restarted

Options = tuple[tuple[str, Any], ...]


class SuiteState(struct.PyTreeNode):
    inner: Tree
    """The suite's own state."""
    time: jax.Array


class Outcome(NamedTuple):
    """One step of the suite itself, with no reset."""

    obs: Obs
    inner: Tree
    reward: jax.Array
    terminated: jax.Array
    """Without the time limit."""
    truncated: jax.Array
    info: dict[str, Tree]


class Suite(Env):
    """A task of a suite. Its options are static, so new values compile again."""

    package: ClassVar[str]

    task: str
    options: Options = ()
    """What `make` was given for the suite itself, with `max_steps`."""
    time_limit_terminates: bool = False
    restarts: bool = True

    def defaults_of_task(self) -> dict[str, Any]:
        """The options that the task takes."""
        raise NotImplementedError

    def begin(self, key: Key) -> tuple[Obs, Tree]:
        """The suite's reset."""
        raise NotImplementedError

    def advance(self, key: Key, state: SuiteState, action: jax.Array) -> Outcome:
        """The suite's step."""
        raise NotImplementedError

    def validate(self) -> None:
        self.spec  # noqa: B018

    @property
    def name(self) -> str:
        return f"{self.package}:{self.task}"

    def reset(self, key: Key) -> tuple[Obs, SuiteState]:
        with jax.enable_x64(False):  # the suites mix dtypes otherwise
            obs, inner = self.begin(key)
        return strong((obs, SuiteState(inner, jnp.int32(0))))

    def step(self, key: Key, state: SuiteState, action: jax.Array) -> Step:
        space, (step_key, reset_key) = self.spec.action, jax.random.split(key)
        action = jax.lax.stop_gradient(space.clip(jnp.reshape(action, space.shape)))
        with jax.enable_x64(False):
            outcome = strong(self.advance(step_key, state, action))
        # A suite's step may widen what its reset made, which no loop could carry.
        inner = jax.tree.map(_like, outcome.inner, state.inner)
        obs, later = outcome.obs, SuiteState(inner, state.time + 1)
        done = outcome.terminated | outcome.truncated | (later.time >= self.spec.max_steps)
        terminated = done if self.time_limit_terminates else outcome.terminated
        if self.restarts:
            obs, later = restarted(self, reset_key, done, (obs, later))
        reward = outcome.reward.astype(np.float32)
        return Step(obs, later, reward, outcome.obs, terminated, done & ~terminated, outcome.info)

    def for_one_episode(self) -> Self:
        return self._with_fields(restarts=False)

    def parameters(self) -> dict[str, Any]:
        own = {"time_limit_terminates": self.time_limit_terminates}
        return self.defaults_of_task() | dict(self.options) | own

    def with_params(self, **changes: Any) -> Self:
        given = by_name(f"{self.name} parameter", changes, known := self.parameters())
        own = {name: given.pop(name) for name in list(given) if name in self.fields()}
        options = dict(self.options) | {k: _checked(k, known[k], x) for k, x in given.items()}
        return self._with_fields(options=tuple(sorted(options.items())), **own)

    def replace(self, **changes: Any) -> Self:
        """As `with_params`."""
        return self.with_params(**changes)

    def _with_fields(self, **fields: object) -> Self:
        return Config.replace(self, **fields)

    def protocol(self) -> dict[str, Any]:
        return super().protocol() | {
            self.package: metadata.version(self.package),
            "time_limit_terminates": self.time_limit_terminates,
        }

    def as_call(self) -> tuple[str, dict[str, Any]]:
        """The call of `make` that builds this environment."""
        fields, usual = self.fields(), self.defaults()
        own = {k: fields[k] for k in self.parameters() if k in fields and fields[k] is not usual[k]}
        return "make", {"env": self.name, **dict(self.options), **own}


def fields_of(params: Any) -> dict[str, Any]:
    """A dataclass's values."""
    return {field.name: getattr(params, field.name) for field in dataclasses.fields(params)}


def with_options(params: Any, options: Mapping[str, object]) -> Any:
    """The dataclass with those of the options that are its fields."""
    return params.replace(**{k: x for k, x in options.items() if k in fields_of(params)})


def _like(new: jax.Array, old: jax.Array) -> jax.Array:
    return new if new.dtype == old.dtype else new.astype(old.dtype)


def _checked(name: str, default: object, value: object) -> object:
    if is_traced(value):
        raise InputError(f"{name} is built into the suite's program, so it cannot be traced")
    value = value.tolist() if isinstance(value, np.ndarray | np.generic | jax.Array) else value
    if name == "max_steps":
        return checks.size(name, value)
    kinds = {bool: checks.boolean, int: checks.count, float: checks.real}
    check = kinds.get(type(default))
    return check(name, value) if check else copy.deepcopy(value)
