"""`Transition`: experience, as `collect` returns it and `update` takes it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from pgjax.core.env import is_traced
from pgjax.core.errors import InputError
from pgjax.core.spaces import Box, Leaf, Space, batch_shape, cast, map_leaves, named_leaves
from pgjax.core.spec import MASK, Spec
from pgjax.core.state import Metrics, mean_or_nan
from pgjax.core.trees import Obs, Tree, flattened, leading, where_rows

_DTYPES = {"reward": np.float32, "terminated": bool, "truncated": bool}
_OPTIONAL_DTYPES = {"log_prob": np.float32, "time": np.int32, "valid": bool}
_LOGGED = ("bool", "integral", "real floating")


class Transition(struct.PyTreeNode):
    """Steps of experience. Every array's leading axes are `[time, envs]`, or `[time]`.

    Only `terminated` removes the bootstrap, and either kind of ending cuts a trace.
    """

    obs: Obs
    """What the agent saw."""
    action: jax.Array
    """The action as drawn, before the environment clipped it."""
    reward: jax.Array
    """What the step paid."""
    next_obs: Obs
    """The true successor, never the next episode's first observation."""
    terminated: jax.Array
    """Whether the task ended."""
    truncated: jax.Array
    """Whether the episode was cut short."""
    log_prob: Any = None
    """log π(action) of the policy that acted."""
    time: Any = None
    """Steps taken in the episode before this one."""
    valid: Any = None
    """False on padding, such as that after a whole episode. Padding may hold anything."""
    memory: Tree = None
    """The agent's memory before it saw `obs`."""
    extras: dict[str, Tree] = struct.field(default_factory=dict)
    """The environment's `info`, and whatever the algorithm adds."""

    @property
    def done(self) -> jax.Array:
        """Whether the episode ended in either way."""
        return jnp.logical_or(self.terminated, self.truncated)

    @property
    def cut(self) -> jax.Array:
        """Where a sum over time stops without a termination: at a truncation, or at padding."""
        if self.valid is None:
            return self.truncated
        return self.truncated | ~self.valid | ~jnp.roll(self.valid, -1, 0).at[-1].set(True)

    @property
    def stops(self) -> jax.Array:
        """Where a sum over time stops for any reason."""
        return jnp.logical_or(self.terminated, self.cut)

    @property
    def count(self) -> jax.Array | int:
        """The number of steps that are not padding."""
        return self.reward.size if self.valid is None else self.valid.sum(dtype=np.int32)

    def flatten(self) -> "Transition":
        """Merge the axes `[time, envs]` into one."""
        return flattened(self)

    def episode_time(self) -> jax.Array:
        """`time` or, where it was not recorded, the count since the batch or the episode began."""
        if self.time is not None:
            return self.time
        index = jnp.arange(len(self.reward), dtype=np.int32)[:, None]
        starts = jnp.where(jnp.roll(self.stops, 1, axis=0), index, 0)
        return index - jax.lax.cummax(starts, axis=0)

    def with_valid(self) -> "Transition":
        """The batch with `valid`, which is true throughout if it had none."""
        return self.replace(valid=jnp.ones_like(self.done)) if self.valid is None else self


def conform(batch: object, spec: Spec) -> Transition:
    """Check a batch's shapes, and return it as `[time, envs]`, with its dtypes and its `time`."""
    if not isinstance(batch, Transition):
        raise InputError(f"batch must be a pgjax.Transition, not {type(batch).__name__}")
    spaces: dict[str, Space] = {"obs": spec.observation, "next_obs": spec.observation}
    spaces["action"] = spec.action
    dtypes = _DTYPES | {k: x for k, x in _OPTIONAL_DTYPES.items() if getattr(batch, k) is not None}
    spaces |= {name: Box((), dtype=dtype) for name, dtype in dtypes.items()}
    arrays = {k: cast(f"batch.{k}", getattr(batch, k), space) for k, space in spaces.items()}

    axes = batch_shape("batch.obs", arrays["obs"], spec.observation)
    if len(axes) not in (1, 2) or 0 in axes:
        raise InputError(
            f"batch.obs has shape {axes} before that of {spec.observation}; that must be "
            "[time, envs] or [time], and not empty"
        )
    for field, space in spaces.items():
        for name, array, leaf in named_leaves(f"batch.{field}", arrays[field], space):
            if array.shape != (expected := axes + leaf.shape):
                raise InputError(f"{name} has shape {array.shape}, but {expected} is expected")
    for field in "memory", "extras":
        for path, array in jax.tree.leaves_with_path(getattr(batch, field)):
            if jnp.shape(array)[: len(axes)] != axes:
                name = f"batch.{field}{jax.tree_util.keystr(path)}"
                raise InputError(f"{name} has shape {jnp.shape(array)}, but must begin with {axes}")
    batch = batch.replace(**arrays)
    batch = batch if len(axes) == 2 else jax.tree.map(lambda x: x[:, None], batch)
    return batch.replace(time=batch.episode_time())


def harmless_successor(next_obs: Obs, terminated: jax.Array, space: Space) -> Obs:
    """`next_obs`, with zeros for whatever follows a termination and is no index or number."""

    def harmless(leaf: Leaf, x: jax.Array) -> jax.Array:
        if isinstance(leaf, Box) and leaf.is_whole:
            return x
        return jnp.where(leaf.holds(x) | ~leading(terminated, x), x, jnp.zeros_like(x))

    return map_leaves(harmless, space, next_obs)


def inert(batch: Transition, spec: Spec) -> Transition:
    """The batch with nothing in its masked places that could reach a value or a gradient."""
    batch = batch if batch.valid is None else where_rows(batch.valid, batch)
    next_obs = harmless_successor(batch.next_obs, batch.terminated, spec.observation)
    return batch.replace(next_obs=next_obs)


def check_members(name: str, values: Tree, space: Space, counted: Tree = True) -> None:
    """Refuse known values that indexing would silently clamp, or a cast silently change."""
    if is_traced((values, counted)):
        return
    for label, given, leaf in named_leaves(name, values, space):
        if isinstance(leaf, Box) and (
            not leaf.is_whole or getattr(given, "dtype", "") == leaf.dtype
        ):
            continue
        array = np.asarray(given)
        if array.shape[array.ndim - len(leaf.shape) :] != leaf.shape:
            continue  # refused by its shape later
        with np.errstate(invalid="ignore"):
            wrong = array != array.astype(leaf.dtype)
        wrong |= False if isinstance(leaf, Box) else ~leaf.holds(array)
        if np.shape(counted) == array.shape[: array.ndim - len(leaf.shape)]:
            wrong &= np.asarray(counted, bool).reshape(np.shape(counted) + (1,) * len(leaf.shape))
        if wrong.any():
            raise InputError(f"{label} holds {array[wrong][0]}, which is not in {leaf}")


def check_allowed(obs: Obs, action: jax.Array, spec: Spec, counted: Tree = True) -> None:
    """Refuse a known action that its observation's mask bars."""
    if not spec.has_mask or is_traced((obs, action, counted)):
        return
    with jax.ensure_compile_time_eval():
        obs, action = cast("obs", obs, spec.observation), cast("action", action, spec.action)
        axes = batch_shape("obs", obs, spec.observation)
        if axes != batch_shape("action", action, spec.action) or np.shape(counted) not in (
            (),
            axes,
        ):
            return  # refused by its shape later
        barred = ~np.asarray(spec.permits(obs, action)) & np.asarray(counted, bool)
    if barred.any():
        place = tuple(np.argwhere(barred)[0].tolist())
        raise InputError(f"the action {action[place]} at {list(place)} is barred by its {MASK}")


def check_values(batch: Transition, spec: Spec) -> None:
    """Check the states and actions that the batch does not mask, where they are known."""
    if is_traced((batch.valid, batch.terminated)):
        return
    valid = True if batch.valid is None else batch.valid
    check_members("batch.obs", batch.obs, spec.observation, valid)
    check_members("batch.action", batch.action, spec.action, valid)
    if np.shape(valid) in ((), np.shape(batch.terminated)):
        goes_on = np.logical_and(valid, ~np.asarray(batch.terminated, bool))
        check_members("batch.next_obs", batch.next_obs, spec.observation, goes_on)
    check_allowed(batch.obs, batch.action, spec, valid)


def info_totals(batch: Transition) -> dict[str, jax.Array]:
    """For each scalar of `extras`: `[sum, count]` over the steps, and over the episodes' last."""
    totals = {}
    for path, values in jax.tree.leaves_with_path(batch.extras):
        if values.shape != batch.reward.shape or not jnp.isdtype(values.dtype, _LOGGED):
            continue
        name, values = (
            jax.tree_util.keystr(path, simple=True, separator="/"),
            values.astype(np.float32),
        )
        known = ~jnp.isnan(values) & (True if batch.valid is None else batch.valid)
        for prefix, counted in (("info", known), ("final", known & batch.done)):
            total = jnp.where(counted, values, 0).sum()
            totals[f"{prefix}/{name}"] = jnp.stack([total, counted.sum(dtype=np.float32)])
    return totals


def info_means(totals: dict[str, jax.Array]) -> Metrics:
    """The means of `info_totals`, which are NaN where nothing was counted."""
    return {name: mean_or_nan(total, count) for name, (total, count) in totals.items()}
