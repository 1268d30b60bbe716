"""Jumanji's tasks that have one reward (Bonnet et al. 2024)."""

import copy
import functools
import inspect
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.core.errors import InputError, lookup
from pgjax.core.extras import imported
from pgjax.core.keys import Key, threefry_key
from pgjax.core.spaces import Box, Discrete, Leaf, MultiDiscrete, from_tree, map_leaves
from pgjax.core.spec import MASK, Spec
from pgjax.core.trees import Obs, Tree
from pgjax.envs.suites.base import Options, Outcome, Suite, SuiteState
from pgjax.envs.trial.blame import blamed
from pgjax.ops.control import in_any_run

_CAP = 10_000
"""The time limit of a task that has none."""


class _Task(NamedTuple):
    env: Any
    spec: Spec
    first_action: np.ndarray


class Jumanji(Suite):
    """Observations are dicts of Boxes, as several tasks leave the indices that they declare."""

    package: ClassVar[str] = "jumanji"
    state_holds_noise: ClassVar[bool] = True

    @property
    def spec(self) -> Spec:
        return self._task.spec

    @property
    def _task(self) -> _Task:
        return _load(_registered(self.task)[0], self.options)

    def defaults_of_task(self) -> dict[str, Any]:
        name, known = _registered(self.task)
        arguments = _arguments(known.entry_point) | known.kwargs
        arguments.pop("time_limit", None)
        return arguments | {"max_steps": _load(name, self.options).spec.max_steps}

    def begin(self, key: Key) -> tuple[Obs, Tree]:
        inner, first = self._task.env.reset(jax.random.key_data(threefry_key(key)))
        return self._observation(first.observation), inner

    def advance(self, key: Key, state: SuiteState, action: jax.Array) -> Outcome:
        env, spec, first_action = self._task
        action = (action + first_action).astype(env.action_spec.dtype)
        inner, step = env.step(state.inner, action)
        terminated = step.last() & (step.discount == 0)

        def without_the_limit() -> jax.Array:
            # Most tasks report their limit as a termination. It is one if it changes the reward.
            patient = copy.copy(env)
            patient.time_limit += 1
            other = patient.step(state.inner, action)[1]
            return terminated & (other.last() | (other.reward != step.reward))

        if getattr(env, "time_limit", None):
            at_limit = in_any_run(state.time + 1 >= spec.max_steps)
            terminated = jax.lax.cond(at_limit, without_the_limit, lambda: terminated)
        obs, info = self._observation(step.observation), dict(step.extras or {})
        return Outcome(obs, inner, step.reward, terminated, step.last(), info)

    def _observation(self, given: Any) -> Obs:
        spec = self.spec
        obs = map_leaves(
            lambda leaf, x: jnp.asarray(x, leaf.dtype).reshape(leaf.shape),
            spec.observation,
            _entries(given, self._task.env.observation_spec),
        )
        if spec.has_mask:  # an agent with no move left must still make one
            obs[MASK] = jnp.concatenate(spec.allowed_options(obs)).reshape(spec.mask_shape)
        return obs


def adapt(name: str, /, **changes: object) -> Jumanji:
    """The task of an id such as `jumanji:Snake-v1`. `time_limit` stands for `max_steps`."""
    task, _ = _registered(name.partition(":")[2])
    return Jumanji(task).with_params(
        **{"max_steps" if key == "time_limit" else key: x for key, x in changes.items()}
    )


def _suite() -> Any:
    return imported("jumanji", "jumanji", "Jumanji")


def _registered(task: str) -> tuple[str, Any]:
    known = _suite().registration._REGISTRY
    return (name := lookup("Jumanji task", task, known)), known[name]


def _arguments(entry_point: str) -> dict[str, Any]:
    parameters = inspect.signature(_suite().registration.load(entry_point)).parameters
    return {name: None if x.default is x.empty else x.default for name, x in parameters.items()}


@functools.lru_cache(maxsize=64)
def _load(task: str, options: Options) -> _Task:
    arguments = dict(options)
    cap = arguments.pop("max_steps", None)
    if cap and "time_limit" in _arguments(_registered(task)[1].entry_point):
        arguments["time_limit"] = cap
    with blamed(f"jumanji:{task}"), jax.ensure_compile_time_eval(), jax.enable_x64(False):
        env = _suite().make(task, **arguments)
        seen, acted = _spaces(env.observation_spec), env.action_spec
        reward = jax.eval_shape(env.reset, np.zeros(2, np.uint32))[1].reward
    if reward.shape:
        raise InputError(f"jumanji:{task} has a reward for each of several agents; pgjax takes one")
    mask = seen.get(MASK) if isinstance(seen, dict) else None
    action, first_action = _action_space(acted, mask)
    if mask and isinstance(action, MultiDiscrete) and mask.shape != action.sizes:
        seen[MASK] = Box((mask.size,), dtype=bool)  # a row for each choice
    limit = cap or getattr(env, "time_limit", None) or _CAP
    return _Task(env, Spec(from_tree(seen), action, int(limit)), first_action)


def _spaces(spec: Any) -> Tree:
    if not isinstance(spec, _suite().specs.Array):
        return {name: _spaces(part) for name, part in spec._specs.items()}
    kind = np.dtype(spec.dtype).kind
    return Box(spec.shape, dtype={"b": bool, "f": np.float32}.get(kind, np.int32))


def _entries(value: Any, spec: Any) -> Tree:
    if isinstance(spec, _suite().specs.Array):
        return value
    return {name: _entries(getattr(value, name), part) for name, part in spec._specs.items()}


def _action_space(spec: Any, mask: Box | None) -> tuple[Leaf, np.ndarray]:
    """The space, and what the task calls its action 0."""
    low, high = (np.broadcast_to(x, spec.shape) for x in (spec.minimum, spec.maximum))
    if np.dtype(spec.dtype).kind == "f":
        return Box.between(low, high, spec.shape), np.zeros((), np.float32)
    sizes = high - low + 1
    if mask and spec.shape and mask.shape == (len(sizes), sizes[0] - 1):
        sizes = sizes - 1  # MultiCVRP declares one node more than it has
    return MultiDiscrete(tuple(sizes.tolist())) if spec.shape else Discrete(int(sizes)), low
