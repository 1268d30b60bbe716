"""`Transition`: experience, as `collect` returns it and `update` takes it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from pgjax.core.errors import InputError
from pgjax.core.spec import Discrete, Spec, batch_shape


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
    """False on the padding after a whole episode."""
    memory: Any = None
    """A recurrent policy's memory before it saw `obs`."""

    @property
    def done(self) -> jax.Array:
        """Whether the episode ended in either way."""
        return jnp.logical_or(self.terminated, self.truncated)

    def flatten(self) -> "Transition":
        """Merge the axes `[time, envs]` into one."""
        return flattened(self)

    def episode_time(self) -> jax.Array:
        """`time` or, where it was not recorded, the count since the batch or the episode began."""
        if self.time is not None:
            return self.time
        index = jnp.arange(len(self.reward))[:, None]
        starts = jnp.where(jnp.roll(self.done, 1, axis=0), index, 0)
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


def check_indices(batch: Transition, spec: Spec) -> None:
    """Refuse states and actions outside a discrete space, which indexing would silently clamp."""
    spaces = {"obs": spec.observation, "next_obs": spec.observation, "action": spec.action}
    for name, space in spaces.items():
        values = getattr(batch, name)
        if isinstance(space, Discrete) and not isinstance(values, jax.core.Tracer):
            values = np.asarray(values)
            wrong = values[(values < 0) | (values >= space.n) | (values != np.round(values))]
            if wrong.size:
                raise InputError(f"batch.{name} holds {wrong[0]}, which is not in {space}")
