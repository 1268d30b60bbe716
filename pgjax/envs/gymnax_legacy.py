"""Environments and wrappers written for gymnax 0.0.x, behind the interface of 1.x.

Their `step` returns five values, their `done` includes the time limit, and they may have no clock.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments.environment import Environment

from pgjax._cpu.jaxprs import prune
from pgjax.core.env import strong
from pgjax.core.keys import THREEFRY, Key
from pgjax.core.trees import Tree, select
from pgjax.envs import gymnax_objects as objects
from pgjax.envs import gymnax_params
from pgjax.envs.gymnax_params import LIMIT

_TRIED_STARTS = 16


class Clocked(struct.PyTreeNode):
    """A state whose steps pgjax counts."""

    inner: Tree
    time: jax.Array


class Legacy(NamedTuple):
    """How an environment of gymnax 0.0.x is run."""

    has_clock: bool
    """Whether its own state will do."""
    limit: int | None
    """The time limit, if its parameters have none."""
    overtime: int = 0
    """1 if its own `done` comes a step after the limit."""

    def around(self, env: Any, action: Tree) -> Any:
        """`env` with the interface of 1.x. gymnax's own wrappers stay on the outside."""
        if _own_part(env) is env:
            return _Current(env, self, action)
        outer = objects.copied(env)
        outer._env = self.around(env._env, action)
        return outer


def legacy_of(env: Any, params: Any, limit: int | None, action: Tree) -> Legacy | None:
    """None if the environment is written for gymnax 1.x, or is too faulty to tell."""
    own = _own_part(objects.copied(env))

    def outcome_of(test: Callable[[Key, Tree], object]) -> object:
        found = []

        def run(data: jax.Array) -> None:
            key = jax.random.wrap_key_data(data, impl=THREEFRY)
            found.append(test(key, own.reset(key, params)[1]))

        with contextlib.suppress(Exception):  # the trial names the fault
            jax.eval_shape(run, np.zeros(2, np.uint32))
        return found[0] if found else None

    def values_from(env: Any) -> object:
        return outcome_of(lambda key, state: len(env.step(key, state, action, params)))

    if limit is None and values_from(own) == 6:
        is_folded = not _steps_itself(own) and outcome_of(
            lambda key, state: _folds_limit(own, key, state, action, params)
        )
        return Legacy(True, None, _overtime(own, action)) if is_folded else None
    looks_old = not _steps_itself(own) and (limit or _overrides(own, "is_terminal"))
    if looks_old or values_from(_as_it_was(own)) == 5:
        return Legacy(False, limit, 0 if limit else _overtime(own, action))
    return None


def _overtime(env: Any, action: Tree) -> int:
    """1 if a limit of one step ends an episode at its second."""
    old = _as_it_was(env)

    def endings(key: Key, limit: int) -> tuple[jax.Array, jax.Array]:
        params = gymnax_params.replaced(env.default_params, {LIMIT: limit})
        _, state, _, first, _ = old.step(key, old.reset(key, params)[1], action, params)
        return jnp.any(first), jnp.any(old.step(key, state, action, params)[3])

    def is_late(key: Key) -> jax.Array:
        (first, second), (_, anyway) = endings(key, 1), endings(key, 9)
        return second & ~first & ~anyway

    with contextlib.suppress(Exception), jax.core.eval_context():  # the trial names any fault
        keys = jax.random.split(jax.random.key(0, impl=THREEFRY), _TRIED_STARTS)
        return int(jax.jit(jax.vmap(is_late))(keys).any())
    return 0


def _overrides(env: Any, method: str) -> bool:
    code = getattr(type(env), method, None)
    return code is not None and not objects.is_ours(code)


def _own_part(env: Any) -> Any:
    """The outermost layer that is not one of gymnax's wrappers."""
    *wrappers, innermost = objects.layers(env)
    return next((x for x in wrappers if not objects.is_ours(type(x))), innermost)


def _steps_itself(env: Any) -> bool:
    return len(objects.layers(env)) > 1 or _overrides(env, "step")


def _raised(params: Any) -> Any:
    return gymnax_params.replaced(params, {LIMIT: getattr(params, LIMIT) + 1})


def _folds_limit(env: Any, key: Key, state: Tree, action: Tree, params: Any) -> bool:
    """Whether `done` reads the limit, in a class that has none of the hooks of 1.x."""
    if _overrides(env, "is_terminated") or _overrides(env, "is_truncated"):
        return False

    def program(limit: int) -> str:
        fixed = gymnax_params.replaced(params, {LIMIT: limit})
        traced = jax.make_jaxpr(lambda *x: env.step_env(*x, fixed)[3])(key, state, action)
        return str(prune(traced, [True])[0])

    return program(101) != program(102)


class _OldSteps(Environment):
    """The base class as it was."""

    def discount(self, state: Tree, params: Any) -> jax.Array:
        return jnp.where(self.is_terminal(state, params), 0.0, 1.0)

    def step(self, key: Key, state: Tree, action: Tree, params: Any = None) -> Tree:
        params = self.default_params if params is None else params
        step_key, reset_key = jax.random.split(key)
        obs, state, reward, done, info = self.step_env(step_key, state, action, params)
        if objects.ancestor_id(self):
            done |= self.is_truncated(state, params)
        return (
            *select(done, tuple(self.reset_env(reset_key, params)), (obs, state)),
            reward,
            done,
            info,
        )


@functools.cache
def _old_class(kind: type) -> type:
    is_based = issubclass(kind, Environment)
    return (
        type(kind.__name__, (kind, _OldSteps), {"__module__": kind.__module__})
        if is_based
        else kind
    )


def _as_it_was(env: Any) -> Any:
    """A copy in which `super().step` and a wrapped environment's `step` return five values."""
    return objects.copied(env, lambda layer: _old_class(type(layer)))  # type: ignore[arg-type]


def _typed_like(first: jax.Array, later: jax.ShapeDtypeStruct) -> jax.Array:
    return jnp.asarray(first, later.dtype) if jax.typeof(first).weak_type else first


class _Current:
    def __init__(self, env: Any, how: Legacy, action: Tree) -> None:
        self._restarts, self._how, self._action = _steps_itself(env), how, action
        self._old = _as_it_was(env)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._old, name)

    def reset(self, key: Key, params: Any) -> tuple[Tree, Tree]:
        obs, state = self._old.reset(key, params)
        # A plain 0 takes the type that a step gives it, as in `lax.scan`.
        if self._restarts and any(jax.typeof(x).weak_type for x in jax.tree.leaves(state)):
            later = jax.eval_shape(self._old.step, key, state, self._action, params)[1]
            state = jax.tree.map(_typed_like, state, later)
        obs, state = strong((obs, state))
        return obs, state if self._how.has_clock else Clocked(state, jnp.int32(0))

    def step(self, key: Key, state: Tree, action: Tree, params: Any) -> Tree:
        has_clock, limit, overtime = self._how
        step_key, reset_key = jax.random.split(key)
        advance = functools.partial(
            self._old.step if self._restarts else self._old.step_env,
            key if self._restarts else step_key,
            state if has_clock else state.inner,
            action,
        )
        obs, later, reward, done, info = advance(params)
        terminated = done = jnp.reshape(done, ()).astype(bool)
        later, next_obs = later if has_clock else Clocked(later, state.time + 1), obs
        if limit is None:
            # An ending that a longer limit would not bring is a truncation, unless it pays.
            limit, (going_on, _, usual, ends_anyway, _) = (
                getattr(params, LIMIT),
                advance(_raised(params)),
            )
            terminated &= jnp.any(ends_anyway) | jnp.any(reward != usual)
            if self._restarts:
                next_obs = select(done & ~terminated, going_on, obs)
        is_over = done | (later.time >= limit + overtime)
        if self._restarts:
            later = later.replace(time=jnp.where(done, 0, later.time))
        must_reset = is_over & ~done if self._restarts else is_over
        obs, later = select(must_reset, self.reset(reset_key, params), (obs, later))
        info = {**info, "final_observation": next_obs}
        return obs, later, reward, terminated, is_over & ~terminated, info
