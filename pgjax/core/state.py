"""The train state: everything that a run needs in order to go on."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from pgjax.core.counter import Counter
from pgjax.core.keys import Key
from pgjax.core.spec import Spec

Metrics = dict[str, jax.Array]


class Finished(struct.PyTreeNode):
    """The episodes that ended during the latest `collect`."""

    count: Any = np.int32(0)
    total_return: Any = np.float32(0)
    total_length: Any = np.float32(0)

    @classmethod
    def of(cls, ended: jax.Array, returns: jax.Array, lengths: jax.Array) -> Self:
        """Total the returns and lengths at the places where `ended` is true."""
        return cls(
            ended.sum(dtype=np.int32),
            jnp.where(ended, returns, 0).sum(dtype=np.float32),
            jnp.where(ended, lengths, 0).sum(dtype=np.float32),
        )

    def metrics(self) -> Metrics:
        """The count and the means, which are NaN if no episode ended."""
        count = jnp.where(self.count > 0, self.count, jnp.nan)
        return {
            "episodes": self.count,
            "train_return": self.total_return / count,
            "episode_length": self.total_length / count,
        }


class Running(struct.PyTreeNode):
    """The episodes in progress, one for each environment: leading axis `[envs]`."""

    obs: jax.Array
    env_state: Any
    returns: jax.Array
    lengths: jax.Array
    memory: Any = None


class TrainState(struct.PyTreeNode):
    """An algorithm that needs more fields subclasses this and calls `extend`."""

    spec: Spec = struct.field(pytree_node=False)
    key: Key
    steps: Counter
    """Environment steps taken; `int(state.steps)` reads it."""
    surplus: Any = np.uint32(0)
    """Steps that `train` took beyond its budget. The next call counts them towards its own."""
    finished: Finished = Finished()
    running: Any = None
    params: Any = None
    opt_state: Any = None
    obs_moments: Any = None
    reward_scale: Any = None
    pending: Any = np.uint32(0)
    """Those of the `steps` that `update` has yet to finish with."""

    @property
    def steps_learned(self) -> Counter:
        """Inside `update`, the steps before its batch. Step sizes follow this count."""
        return self.steps - self.pending

    @classmethod
    def extend(cls, state: "TrainState", **fields: Any) -> Self:
        """Build this subclass from a plainer state and the added fields."""
        return cls(**(vars(state) | fields))

    def next_key(self) -> tuple[Self, Key]:
        """Return the state with its key advanced, and a fresh key to use."""
        kept, fresh = jax.random.split(self.key)
        return self.replace(key=kept), fresh
