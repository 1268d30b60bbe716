"""The one adapter from gymnax, for its own environments, users' environments and wrappers."""

import dataclasses
import functools
import inspect
from importlib import metadata
from typing import Any

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import spaces as gymnax_spaces
from gymnax.wrappers.purerl import StickyActionWrapper

from pgjax.core import checks
from pgjax.core.config import Leaves
from pgjax.core.env import Env, Step, strong
from pgjax.core.errors import InputError, lookup
from pgjax.core.keys import FAST, Key, fast_key, threefry_key
from pgjax.core.spec import Box, Spec
from pgjax.envs import mends
from pgjax.envs.gymnax_spaces import converted, flatten

_OWN_OPTIONS = ("time_limit_terminates", "sticky_actions", "original_protocol")
# The original MinAtar games have no cap; no trained agent comes near this one.
_NO_CAP = 100_000


class GymnaxEnv(Env):
    """A gymnax environment with float32 observations and rewards, and legal actions only."""

    env: Any
    params: Leaves
    spaces: Spec
    time_limit_terminates: bool
    needs_threefry: bool
    source: Any
    """The id or the object that `make` was given."""
    options: tuple[tuple[str, Any], ...]
    """The options that `make` was given, other than `params`."""

    @property
    def name(self) -> str:
        return self.source if isinstance(self.source, str) else _name(self.env)

    @property
    def spec(self) -> Spec:
        return self.spaces

    def reset(self, key: Key) -> tuple[jax.Array, Any]:
        obs, state = self.env.reset(self._own_key(key), self.params)
        return self._observation(obs), strong(state)

    def step(self, key: Key, state: Any, action: jax.Array) -> Step:
        space = self.spaces.action
        action = space.clip(jnp.reshape(action, space.shape))
        outcome = self.env.step(self._own_key(key), state, action, self.params)
        if len(outcome) != 6 or "final_observation" not in outcome[-1]:
            raise InputError(
                f"{self.name}.step must return (obs, state, reward, terminated, truncated, info) "
                "with info['final_observation'], as in gymnax 1.x"
            )
        obs, state, reward, terminated, truncated, info = outcome
        terminated, truncated = (jnp.asarray(x, bool).reshape(()) for x in (terminated, truncated))
        if self.time_limit_terminates:
            terminated |= truncated
        return Step(
            obs=self._observation(obs),
            state=strong(state),
            reward=jnp.asarray(reward, np.float32).reshape(()),
            next_obs=self._observation(info["final_observation"]),
            terminated=terminated,
            truncated=truncated & ~terminated,
        )

    def parameters(self) -> dict[str, Any]:
        unread = mends.UNREAD_PARAMS.get(self.name, ())
        return {name: value for name, value in _fields(self.params).items() if name not in unread}

    def with_params(self, **changes: Any) -> "GymnaxEnv":
        return adapt(self.source, self.params, dict(self.options), changes, like=self)

    def protocol(self) -> dict[str, Any]:
        return super().protocol() | {
            "gymnax": metadata.version("gymnax"),
            "sticky_actions": getattr(self.env, "_sticky_action_prob", 0.0),
            "actions": str(self.spaces.action),
            "time_limit_terminates": self.time_limit_terminates,
        }

    def as_call(self) -> tuple[str, dict[str, Any]]:
        """The call of `make` that builds this environment."""
        defaults = _fields(self.env.default_params)
        changed = {
            name: value
            for name, value in _fields(self.params).items()
            if isinstance(value, jax.core.Tracer)
            or not np.array_equal(value, defaults.get(name, np.nan))
        }
        return "make", {"env": self.source, **dict(self.options), **changed}

    def _own_key(self, key: Key) -> Key:
        return threefry_key(key) if self.needs_threefry else fast_key(key)

    def _observation(self, obs: Any) -> jax.Array:
        space = self.spaces.observation
        if not isinstance(obs, jax.Array | np.ndarray | int | float):
            obs = flatten(obs, self.env.observation_space(self.params))
        return jnp.asarray(obs, space.dtype).reshape(space.shape)


def registered_ids() -> list[str]:
    """gymnax's ids, with any that the user registered."""
    return list(gymnax.registered_envs)


def adapt(
    source: Any,
    params: Any,
    options: dict[str, Any],
    changes: dict[str, Any],
    like: GymnaxEnv | None = None,
) -> GymnaxEnv:
    """Build the adapter for an id or an object; `changes` name parameters and options alike."""
    constructor_names = _constructor_names(source)
    given_as = {name.lower(): name for name in (*_OWN_OPTIONS, *constructor_names)}
    options = options | {
        given_as[n.lower()]: v for n, v in changes.items() if n.lower() in given_as
    }
    options = {name: _frozen(value) for name, value in sorted(options.items())}
    changes = {name: value for name, value in changes.items() if name.lower() not in given_as}

    env, own_params = _construct(source, tuple(options.items()))
    name = source if isinstance(source, str) else _name(env)
    if like is not None and like.env is not env:
        # New constructor arguments bring new defaults; keep only what the user had changed.
        before = _fields(_construct(source, like.options)[1])
        kept = {k: v for k, v in _fields(params).items() if not np.array_equal(v, before[k])}
        params, changes = None, kept | changes
    params = _change_params(name, own_params if params is None else params, changes, given_as)

    original_freeway = options.get("original_protocol") and name == "Freeway-MinAtar"
    finite_horizon = name in mends.FINITE_HORIZON or bool(original_freeway)
    is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(params))
    adapter = GymnaxEnv(
        env=env,
        params=params,
        spaces=like.spaces
        if like and is_traced
        else _spec(env, own_params if is_traced else params, binary=source in mends.BINARY),
        time_limit_terminates=options.get("time_limit_terminates", finite_horizon),
        needs_threefry=like.needs_threefry if like else False,
        source=source,
        options=tuple(options.items()),
    )
    is_builtin = type(env).__module__.startswith(("gymnax.environments", "pgjax."))
    return adapter if like or is_builtin else _tried_out(adapter)


def _tried_out(adapter: GymnaxEnv) -> GymnaxEnv:
    """Trace one step of the user's environment, so that a wrong interface shows at once."""

    def one_step(env: GymnaxEnv) -> Step:
        reset_key, step_key = jax.random.split(jax.random.key(0, impl=FAST))
        action = jnp.zeros(env.spec.action.shape, env.spec.action.dtype)
        return env.step(step_key, env.reset(reset_key)[1], action)

    try:
        jax.eval_shape(one_step, adapter)
    except NotImplementedError as error:
        if "threefry" not in str(error):
            raise
        adapter = adapter.replace(needs_threefry=True)
    return adapter


def _constructor_names(source: Any) -> list[str]:
    if not isinstance(source, str):
        return []
    parameters = inspect.signature(gymnax.registration._registry[source]).parameters.values()
    return [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def _frozen(value: Any) -> Any:
    if isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer) and value.ndim == 0:
        raise InputError(
            "constructor arguments must be plain values; pass make() the object instead"
        )
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple | np.ndarray) else value


@functools.lru_cache(maxsize=256)
def _construct(source: Any, options: tuple[tuple[str, Any], ...]) -> tuple[Any, Any]:
    """Cached because gymnax objects compare by identity: a second one would compile again."""
    arguments = dict(options)
    arguments.pop("time_limit_terminates", None)
    original = checks.boolean("original_protocol", arguments.pop("original_protocol", False))
    sticky = checks.fraction("sticky_actions", arguments.pop("sticky_actions", 0.1 * original))
    if original and not (isinstance(source, str) and source.endswith("-MinAtar")):
        raise InputError("original_protocol applies only to the MinAtar ids")
    if original:
        arguments.setdefault("use_minimal_action_set", False)
    try:
        with jax.ensure_compile_time_eval():
            env = mends.mend(
                gymnax.make(source, **arguments)[0] if isinstance(source, str) else source
            )
            env = StickyActionWrapper(env, sticky) if sticky else env
            params = env.default_params
    except (ValueError, TypeError, OSError) as error:
        raise InputError(f"cannot build {source}: {error}") from error
    if original and source != "Freeway-MinAtar":
        params = params.replace(max_steps_in_episode=_NO_CAP)
    return env, params


def _change_params(name: str, params: Any, changes: dict[str, Any], others: dict[str, str]) -> Any:
    fields = _fields(params)
    checked = {}
    for given, value in changes.items():
        field = lookup(f"{name} parameter", given, [*fields, *others.values()])
        if field in mends.UNREAD_PARAMS.get(name, ()):
            raise InputError(f"{name} never reads {field}, so changing it would have no effect")
        checked[field] = _like(field, fields[field], value)
    if not checked:
        return params
    params = dataclasses.replace(params, **checked)
    return dataclasses.replace(params, **mends.derived_params(name, params, set(checked)))


def _like(name: str, default: Any, value: Any) -> Any:
    """Check a parameter's new value, and give it the type of its default."""
    if name == "max_steps_in_episode":
        return type(default)(checks.size(name, value))
    if isinstance(value, jax.core.Tracer):
        return value
    if isinstance(default, bool):
        return checks.boolean(name, value)
    if isinstance(default, int | float):
        value = checks.real(name, value)
        is_whole = isinstance(default, int) and isinstance(value, float) and value.is_integer()
        return int(value) if is_whole else value
    return np.asarray(value, default.dtype) if hasattr(default, "dtype") else value


def _fields(params: Any) -> dict[str, Any]:
    return dict(vars(params)) if dataclasses.is_dataclass(params) else {}


def _name(env: Any) -> str:
    return getattr(env, "name", type(env).__name__)


def _spec(env: Any, params: Any, binary: bool) -> Spec:
    if not hasattr(params, "max_steps_in_episode"):
        raise InputError(f"the parameters of {_name(env)} need a field max_steps_in_episode")
    with jax.ensure_compile_time_eval():
        observation, action = env.observation_space(params), env.action_space(params)
        if not isinstance(action, gymnax_spaces.Discrete | gymnax_spaces.Box):
            raise InputError(f"actions must be Discrete or Box, not {type(action).__name__}")
        seen = Box(tuple(observation.shape), 0.0, 1.0, True) if binary else converted(observation)
        return Spec(seen, converted(action), int(params.max_steps_in_episode))
