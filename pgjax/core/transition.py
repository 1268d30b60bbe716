"""`Transition`: experience, as `collect` returns it and `update` takes it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from pgjax.core.env import is_traced
from pgjax.core.errors import InputError
from pgjax.core.spec import Discrete, Space, Spec, batch_shape


def flattened(tree: Any) -> Any:
    """Merge the axes `[time, envs]` of every array into one."""
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), tree)


class Transition(struct.PyTreeNode):
    """Steps of experience. Every field's leading axes are `[time, envs]`, or `[time]`.

    Only `terminated` removes the bootstrap, and either kind of ending cuts a trace.
    """

    obs: Any
    action: Any
    """The action as drawn, before the environment clipped it."""
    reward: Any
    next_obs: Any
    """The true successor, never the next episode's first observation."""
    terminated: Any
    truncated: Any
    log_prob: Any = None
    """log π(action) of the policy that acted."""
    time: Any = None
    """Steps taken in the episode before this one."""
    valid: Any = None
    """False on padding, such as that after a whole episode. Padding may hold anything."""
    memory: Any = None
    """A recurrent policy's memory before it saw `obs`."""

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
    def count(self) -> Any:
        """The number of steps that are not padding."""
        return self.reward.size if self.valid is None else self.valid.sum(dtype=np.int32)

    def flatten(self) -> "Transition":
        """Merge the axes `[time, envs]` into one."""
        return flattened(self)

    def episode_time(self) -> jax.Array:
        """`time` or, where it was not recorded, the count since the batch or the episode began."""
        if self.time is not None:
            return self.time
        index = jnp.arange(len(self.reward))[:, None]
        ends = jnp.logical_or(self.terminated, self.cut)
        starts = jnp.where(jnp.roll(ends, 1, axis=0), index, 0)
        return index - jax.lax.cummax(starts, axis=0)


def conform(batch: Any, spec: Spec) -> Transition:
    """Check a batch's shapes, and return it as `[time, envs]` with canonical dtypes."""
    if not isinstance(batch, Transition):
        raise InputError(f"batch must be a pgjax.Transition, not {type(batch).__name__}")
    spaces = {"obs": spec.observation, "next_obs": spec.observation, "action": spec.action}
    dtypes = {name: space.dtype for name, space in spaces.items()}
    dtypes |= {"reward": np.float32, "terminated": bool, "truncated": bool}
    optional = {"log_prob": np.float32, "time": np.int32, "valid": bool}
    dtypes |= {name: dtype for name, dtype in optional.items() if getattr(batch, name) is not None}
    arrays = {name: jnp.asarray(getattr(batch, name), dtype) for name, dtype in dtypes.items()}

    leading = batch_shape("batch.obs", arrays["obs"], spec.observation)
    if len(leading) not in (1, 2) or 0 in leading:
        raise InputError(
            f"batch.obs has shape {arrays['obs'].shape}; it must be [time, envs] or [time], "
            f"not empty, followed by {spec.observation.shape}"
        )
    for name, array in arrays.items():
        expected = leading + (spaces[name].shape if name in spaces else ())
        if array.shape != expected:
            raise InputError(f"batch.{name} has shape {array.shape}, but {expected} is expected")
    batch = batch.replace(**arrays)
    return batch if len(leading) == 2 else jax.tree.map(lambda x: x[:, None], batch)


def where_rows(keep: jax.Array, tree: Any) -> Any:
    """Each array of `tree` with zeros where `keep`, which has its leading axes, is false."""

    def kept(x: jax.Array) -> jax.Array:
        return jnp.where(jnp.expand_dims(keep, range(keep.ndim, x.ndim)), x, jnp.zeros_like(x))

    return jax.tree.map(kept, tree)


def harmless_successor(next_obs: jax.Array, terminated: jax.Array, space: Space) -> jax.Array:
    """`next_obs`, with zeros for whatever follows a termination and is no index or number."""
    usable = is_index(next_obs, space) if isinstance(space, Discrete) else jnp.isfinite(next_obs)
    ended = jnp.expand_dims(terminated, range(terminated.ndim, next_obs.ndim))
    return jnp.where(usable | ~ended, next_obs, 0)


def inert(batch: Transition, spec: Spec) -> Transition:
    """The batch with nothing in its masked places that could reach a value or a gradient."""
    batch = batch if batch.valid is None else where_rows(batch.valid, batch)
    next_obs = harmless_successor(batch.next_obs, batch.terminated, spec.observation)
    return batch.replace(next_obs=next_obs)


def is_index(values: Any, space: Discrete) -> Any:
    """Whether each value lies in the space's range."""
    return (values >= 0) & (values < space.n)


def check_members(name: str, values: Any, space: Space, counted: Any = True) -> None:
    """Refuse known values outside a discrete space, which indexing would silently clamp."""
    if not isinstance(space, Discrete) or is_traced((values, counted)):
        return
    values = np.asarray(values)
    wrong = ~is_index(values, space) | (values != np.round(values))
    if np.shape(counted) == values.shape:  # other shapes are refused by name later
        wrong &= np.asarray(counted, bool)
    if wrong.any():
        raise InputError(f"{name} holds {values[wrong][0]}, which is not in {space}")


def check_indices(batch: Transition, spec: Spec) -> None:
    """`check_members` of the states and actions that the batch does not mask."""
    if is_traced((batch.valid, batch.terminated)):
        return
    valid = True if batch.valid is None else batch.valid
    check_members("batch.obs", batch.obs, spec.observation, valid)
    check_members("batch.action", batch.action, spec.action, valid)
    if isinstance(spec.observation, Discrete) and np.shape(valid) in ((), np.shape(batch.obs)):
        ended = np.asarray(batch.terminated, bool)
        goes_on = np.logical_and(valid, ~ended) if ended.shape == np.shape(batch.obs) else valid
        check_members("batch.next_obs", batch.next_obs, spec.observation, goes_on)
