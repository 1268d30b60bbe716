"""The one adapter from gymnax, for its own environments, users' environments and wrappers."""

import functools
from importlib import metadata
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from pgjax._cpu.jaxprs import through_stops
from pgjax._cpu.keys import FAST
from pgjax.core import text
from pgjax.core.config import Leaves
from pgjax.core.env import Env, Step, is_traced, strong
from pgjax.core.errors import InputError
from pgjax.core.keys import Key, threefry_key
from pgjax.core.spaces import Box
from pgjax.core.spec import Spec
from pgjax.core.trees import Obs, Tree
from pgjax.envs import gymnax_objects as objects
from pgjax.envs import gymnax_params, gymnax_sources, gymnax_spaces, mends
from pgjax.envs.gymnax_declared import Declared, declared_by, declared_while_traced
from pgjax.envs.gymnax_legacy import Legacy, legacy_of
from pgjax.envs.gymnax_params import LIMIT
from pgjax.envs.gymnax_sources import Options
from pgjax.envs.trial.interface import fingerprint

# What gymnax itself puts into every `info`.
_BOOKKEEPING = ("final_observation", "terminated", "truncated", "discount")


class GymnaxEnv(Env):
    """A gymnax environment with observations of its spaces' dtypes, and legal actions only."""

    env: Any
    params: Leaves
    declared: Declared
    time_limit_terminates: bool
    needs_threefry: bool
    source: Any
    """The id that `make` was given, or a copy of the object."""
    options: Options
    """The options that `make` was given, other than `params`."""
    legacy: Legacy | None = None

    @property
    def name(self) -> str:
        return self.source if isinstance(self.source, str) else objects.name_of(self.env)

    @property
    def spec(self) -> Spec:
        seen = gymnax_spaces.observation_space(self.declared.parts, self._is_flat)
        overtime = self.legacy.overtime if self.legacy else 0
        return Spec(seen, self.declared.action, self.declared.max_steps + overtime)

    @property
    def _is_flat(self) -> bool:
        return dict(self.options).get("flat_observations", False)

    @property
    def _is_gymnaxs(self) -> bool:
        return bool(objects.ancestor_id(self.env))

    def _assembled(self, arrays: list[jax.Array]) -> Obs:
        return gymnax_spaces.assembled(arrays, self.declared.parts, self._is_flat)

    @property
    def is_built_in(self) -> bool:
        """Whether `make` can skip its trial."""
        return objects.is_bare_built_in(self.env)

    def reset(self, key: Key) -> tuple[Obs, Tree]:
        arrays, state = self.raw_reset(key)
        return self._assembled(arrays), state

    def step(self, key: Key, state: Tree, action: jax.Array) -> Step:
        # gymnax hides most of its dynamics from gradients, which would come out wrong.
        take = through_stops(GymnaxEnv.raw_step) if self._is_gymnaxs else GymnaxEnv.raw_step
        step = take(self, key, state, action)
        terminated, truncated = step.terminated.astype(bool), step.truncated.astype(bool)
        if self.time_limit_terminates:
            terminated |= truncated
        return step.replace(
            obs=self._assembled(step.obs),
            next_obs=self._assembled(step.next_obs),
            terminated=terminated,
            truncated=truncated & ~terminated,
        )

    def raw_reset(self, key: Key) -> tuple[list[jax.Array], Tree]:
        """As `reset`, but with the observation as a list of its arrays, in their own dtypes."""
        outcome, method = self._call("reset", key), objects.culprit(self.env, "reset")
        if not isinstance(outcome, tuple | list) or len(outcome) != 2:
            raise InputError(f"{method} must return (obs, state)")
        return gymnax_spaces.split(outcome[0], self.declared.parts, method), strong(outcome[1])

    def raw_step(self, key: Key, state: Tree, action: jax.Array) -> Step:
        """As `step`, but with such lists, and with the flags as the environment set them."""
        outcome = self._call("step", key, state, self.legal(action))
        method = objects.culprit(self.env, "step")
        has_six = isinstance(outcome, tuple | list) and len(outcome) == 6
        if not has_six or not hasattr(outcome[5], "keys") or "final_observation" not in outcome[5]:
            raise InputError(
                f"{type(self.env).__name__}.step must return (obs, state, reward, terminated, "
                "truncated, info) with info['final_observation'], as in gymnax 1.x"
            )
        obs, next_obs = (
            gymnax_spaces.split(x, self.declared.parts, method)
            for x in (outcome[0], outcome[5]["final_observation"])
        )
        reward, *flags = (
            gymnax_spaces.shaped(x, (), f"{method} returns {name}", "it must be a scalar")
            for name, x in zip(("reward", "terminated", "truncated"), outcome[2:5], strict=True)
        )
        info = {
            str(k): x for k, x in outcome[5].items() if k not in _BOOKKEEPING and _is_numeric(x)
        }
        state, reward, info = strong((outcome[1], reward.astype(np.float32), info))
        return Step(obs, state, reward, next_obs, flags[0], flags[1], info)

    def parameters(self) -> dict[str, Any]:
        unread = mends.UNREAD_PARAMS.get(objects.built_in_id(self.env), ())
        given = {name: value for name, value in self.options if name == LIMIT}
        return {
            k: v for k, v in gymnax_params.fields(self.params).items() if k not in unread
        } | given

    def with_params(self, **changes: Any) -> "GymnaxEnv":
        params = changes.pop("params", None)
        return adapt(self.source, params, changes, like=self)

    def replace(self, **changes: Any) -> "GymnaxEnv":
        """As `with_params`, which also takes `params=`, so that nothing derived is left stale."""
        return self.with_params(**{k.removeprefix("params."): v for k, v in changes.items()})

    def rebuilt(self, **fields: Any) -> Self:
        """A copy with these fields of the adapter itself set, and nothing else brought in line."""
        return super().replace(**fields)

    def protocol(self) -> dict[str, Any]:
        return super().protocol() | {
            "gymnax": metadata.version("gymnax"),
            "sticky_actions": getattr(self.env, "_sticky_action_prob", 0.0),
            "actions": str(self.declared.action),
            "time_limit_terminates": self.time_limit_terminates,
        }

    def as_call(self) -> tuple[str, dict[str, Any]]:
        """The call of `make` that builds this environment."""
        defaults = gymnax_sources.default_params(self.env, self.options)
        changes = {"params": self.params}
        if type(self.params) is type(defaults):
            changes = gymnax_params.stated(self.env, self.params, defaults)
        return "make", {"env": self.source, **dict(self.options), **changes}

    def __reduce__(self) -> tuple[Any, ...]:
        held = {name: objects.Picklable(getattr(self, name)) for name in ("env", "source")}
        return _unpickled, (self.fields() | held,)

    def legal(self, action: jax.Array) -> Tree:
        """The nearest action in the space, in the dtype that the space declares."""
        space, dtype = self.declared.action, self.declared.action_dtype
        action = jnp.reshape(action, space.shape)
        if self.declared.action_is_tuple:
            return tuple(space.clip(action))
        if dtype is None or not isinstance(space, Box):
            return space.clip(action)
        whole = jnp.round(gymnax_spaces.whole_members(space, dtype).clip(action))
        return whole.astype(jax.dtypes.canonicalize_dtype(dtype))

    def any_action(self) -> Tree:
        """An action as the environment takes it."""
        return self.legal(jnp.zeros(self.declared.action.shape, self.declared.action.dtype))

    def _call(self, method: str, key: Key, *args: Any) -> Any:
        key = threefry_key(key) if self.needs_threefry else key
        env = self.legacy.around(self.env, self.any_action()) if self.legacy else self.env
        if not (jax.config.read("jax_enable_x64") and objects.built_in_id(self.env)):
            return getattr(env, method)(key, *args, self.params)
        # In 64-bit mode a third of gymnax's environments mix dtypes, and fail.
        narrow = jax.tree.map(_narrowed, (*args, self.params))
        with jax.enable_x64(False):
            return strong(getattr(env, method)(key, *narrow))


def _is_numeric(tree: Tree) -> bool:
    kinds = jax.Array | np.ndarray | np.number | np.bool_ | int | float
    return all(isinstance(leaf, kinds) for leaf in jax.tree.leaves(tree))


def _narrowed(leaf: Tree) -> Tree:
    narrower = {"float64": np.float32, "int64": np.int32}.get(str(getattr(leaf, "dtype", None)))
    return leaf.astype(narrower) if narrower else leaf


def adapt(
    source: Any, params: Any, changes: dict[str, Any], like: GymnaxEnv | None = None
) -> GymnaxEnv:
    """The adapter for an id or an object, or `like` changed; `changes` may name options too."""
    names = gymnax_sources.option_names(source)
    options, changes = gymnax_sources.split_options(names, like.options if like else (), changes)
    if like and gymnax_sources.same_object(options, like.options):
        env, base = like.env, like.params
    else:
        source, env = gymnax_sources.construct(source, options)
        base = gymnax_sources.default_params(env, options)
        if like:
            # New constructor arguments bring new defaults; keep only what the user had changed.
            before = gymnax_sources.default_params(like.env, like.options)
            kept = gymnax_params.differences(like.params, before)
            is_same_kind = type(like.params) is type(before)
            base = gymnax_params.replaced(base, kept) if is_same_kind else like.params
    params = base if params is None else gymnax_params.adopted(env, base, params)
    options, changes = gymnax_sources.with_limit(options, changes, params)
    params = gymnax_params.changed(env, params, changes, names)

    chosen, ancestor = dict(options), objects.ancestor_id(env)
    original_freeway = bool(chosen.get("original_protocol")) and ancestor == "Freeway-MinAtar"
    finite_horizon = ancestor in mends.FINITE_HORIZON or original_freeway
    earlier = like.declared if like and like.env is env and is_traced(like.params) else None
    adapter = GymnaxEnv(
        env=env,
        params=params,
        declared=declared_while_traced(env, params, changes, earlier, chosen.get(LIMIT))
        if is_traced(params)
        else declared_by(env, params, chosen.get(LIMIT)),
        time_limit_terminates=chosen.get("time_limit_terminates", finite_horizon),
        needs_threefry=like.needs_threefry if like else False,
        source=source,
        options=options,
    )
    if not adapter.is_built_in:
        adapter = adapter.rebuilt(legacy=_legacy(adapter, like))
    if getattr(env, "_sticky_action_prob", 0) and adapter.spec.has_mask:
        raise InputError(
            f"sticky_actions would repeat actions that the action_mask of {adapter.name} bars"
        )
    is_known = like is not None and _outline(like) == _outline(adapter)
    return adapter if is_known or gymnax_sources.is_built_in_id(source) else _shared(adapter)


def _legacy(adapter: GymnaxEnv, like: GymnaxEnv | None) -> Legacy | None:
    limit = dict(adapter.options).get(LIMIT)
    if like and like.env is adapter.env:
        return like.legacy and like.legacy._replace(limit=limit)
    with jax.ensure_compile_time_eval():
        action = adapter.any_action()
    return legacy_of(adapter.env, adapter.params, limit, action)


def _outline(adapter: GymnaxEnv) -> tuple[Any, ...]:
    leaves, structure = jax.tree.flatten(adapter)
    return structure, [(np.shape(leaf), type(leaf)) for leaf in leaves]


def _shared(adapter: GymnaxEnv) -> GymnaxEnv:
    """The adapter round an earlier copy of its object, if that one computes the same.

    gymnax objects compare by identity, so a new copy would compile everything again.
    """
    adapter = adapter.rebuilt(env=objects.copied(adapter.env))

    def trace(env: GymnaxEnv, key: Key) -> Step:
        reset_key, step_key = jax.random.split(jax.random.wrap_key_data(key, impl=FAST))
        action = jnp.zeros(env.spec.action.shape, env.spec.action.dtype)
        return env.raw_step(step_key, env.raw_reset(reset_key)[1], action)

    try:
        program = jax.make_jaxpr(trace)(adapter, np.zeros(2, np.uint32))
    except Exception as error:
        if "threefry" in str(error) and not adapter.needs_threefry:
            return _shared(adapter.rebuilt(needs_threefry=True))
        if adapter.is_built_in:
            raise InputError(f"{adapter.name} cannot run with these values: {error}") from error
        return adapter  # its trial says what is wrong
    if (computation := fingerprint(program)) is None:
        return adapter
    plain_values = [
        (type(layer), [x for x in objects.attributes(layer).items() if np.isscalar(x[1])])
        for layer in objects.layers(adapter.env)
    ]
    classes = tuple(map(type, objects.layers(adapter.env)))
    facts = adapter.name, adapter.options, plain_values, text.describe(adapter.env.default_params)
    is_id = isinstance(adapter.source, str)
    earlier = _copies(classes, is_id, repr(facts), computation)
    earlier.setdefault("env", adapter.env)
    earlier.setdefault("source", adapter.source)
    return adapter.rebuilt(**earlier)


@functools.lru_cache(maxsize=128)
def _copies(*key: object) -> dict[str, Any]:
    return {}


def _unpickled(fields: dict[str, Any]) -> GymnaxEnv:
    adapter = GymnaxEnv(**fields)
    if gymnax_sources.is_built_in_id(adapter.source):
        return adapter.rebuilt(env=gymnax_sources.construct(adapter.source, adapter.options)[1])
    return _shared(adapter)
