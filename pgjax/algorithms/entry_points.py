"""What surrounds an algorithm's public methods: compiling, checking, and keeping the clock.

The clock and the masks belong to the method that the user calls, and not to those that it reaches
through `super()`.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.core.env import Env, strong
from pgjax.core.errors import InputError
from pgjax.core.spec import Spec, batch_shape
from pgjax.core.state import Metrics
from pgjax.core.transition import Transition, check_members, inert

Method = Callable[..., Any]

_NONE = np.uint32(0)
_STATISTICS = {"normalize_observations": "obs_moments", "normalize_rewards": "reward_scale"}


def check_spaces(spec: Spec, env: Env) -> None:
    """Refuse an environment whose spaces are not those that a state was made for."""
    for trained, offered in (
        (spec.observation, env.spec.observation),
        (spec.action, env.spec.action),
    ):
        if str(trained) != str(offered):
            raise InputError(f"the state was made for {trained}, but {env.name} has {offered}")


def iterate(algo: Any, state: Any, env: Env) -> tuple[Any, Metrics]:
    """`collect`, then `update`."""
    state, batch = algo.collect(state.replace(pending=_NONE), env)
    update = type(algo).update
    if _is_built_in(type(algo).collect):  # its batch is counted, and its padding is blank
        update = getattr(update, "unguarded", update)
    state, metrics = update(algo, state, batch)
    return state.replace(pending=jnp.zeros_like(state.pending)), metrics


def _is_built_in(method: Method) -> bool:
    return method.__module__.startswith("pgjax.algorithms.")


def _collecting(collect: Method) -> Method:
    @jax.jit
    def compiled(self: Any, state: Any, env: Env) -> Any:
        self.check_env(env)
        check_spaces(state.spec, env)
        new, batch = collect(self, state, env)
        new = new.replace(pending=state.pending + (new.steps.low - state.steps.low))
        # Whatever a compiled function returns is copied, and that would include a replay buffer.
        changed = {name: x for name, x in vars(new).items() if x is not getattr(state, name)}
        return strong((changed, batch))

    @functools.wraps(collect)
    def checked(self: Any, state: Any, env: Env) -> Any:
        changed, batch = compiled(self, state, env)
        return state.replace(**changed), batch

    return checked


def _updating(update: Method) -> Method:
    def learn(self: Any, state: Any, batch: Any) -> Any:
        new, metrics = update(self, state, batch)
        if _is_built_in(update):
            _check_overrides(self, checked)
        elif type(self).update is checked:
            _check_statistics(self, state, new)
        return strong((new, metrics))

    @jax.jit
    def unguarded(self: Any, state: Any, batch: Any) -> Any:
        return learn(self, state, self.check_batch(state, batch))

    @jax.jit
    def guarded(self: Any, state: Any, batch: Any) -> Any:
        batch = self.check_batch(state, batch)
        if isinstance(batch, Transition):
            batch, size = inert(batch, state.spec), jnp.asarray(batch.count, np.uint32)
        else:
            size = jnp.maximum(state.pending, 1)
        brought = jnp.where(state.pending == 0, size, 0)
        state = state.replace(steps=state.steps + brought, pending=state.pending + brought)
        new, metrics = learn(self, state, batch)
        return new.replace(pending=state.pending - jnp.minimum(size, state.pending)), metrics

    @functools.wraps(update)
    def checked(self: Any, state: Any, batch: Any) -> Any:
        self.check_values(state, batch)
        return (guarded if type(self).update is checked else unguarded)(self, state, batch)

    checked.unguarded = unguarded  # type: ignore[attr-defined]
    return checked


def _check_overrides(algo: Any, update: Method) -> None:
    """Refuse to act by one rule and learn by another."""
    for name, instead in algo.not_in_update.items():
        if not _is_built_in(getattr(type(algo), name)):
            raise InputError(
                f"{type(algo).__name__} overrides {name}, which {update.__qualname__} does not "
                f"call, so it would act on one thing and learn another; {instead}"
            )


def _check_statistics(algo: Any, before: Any, after: Any) -> None:
    """Refuse an inherited switch that the user's own `update` leaves without effect."""
    for switch, field in _STATISTICS.items():
        inherited = any(switch in vars(base) for base in type(algo).__mro__ if _is_built_in(base))
        is_idle = getattr(after, field) is getattr(before, field)
        if inherited and getattr(algo, switch) and is_idle:
            raise InputError(
                f"{switch} has no effect on {algo.name}: setup must call self.with_params, and "
                "update must begin with state, batch = self.prepare(state, batch)"
            )


def _querying(query: Method) -> Method:
    @jax.jit
    @functools.wraps(query)
    def compiled(self: Any, state: Any, obs: Any, *more: Any, **named: Any) -> Any:
        obs = jnp.asarray(obs, state.spec.observation.dtype)
        batch_shape("obs", obs, state.spec.observation)
        return query(self, state, obs, *more, **named)

    @functools.wraps(query)
    def checked(self: Any, state: Any, obs: Any, *more: Any, **named: Any) -> Any:
        check_members("obs", obs, state.spec.observation)
        return compiled(self, state, obs, *more, **named)

    return checked


WRAPPERS: dict[str, Callable[[Method], Method]] = {
    "collect": _collecting,
    "update": _updating,
    "policy": _querying,
    "value": _querying,
    "q_values": _querying,
}
