"""The train state: everything that a run needs in order to go on."""

from typing import ClassVar, Self, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import ArrayLike

from pgjax.core.counter import Counter
from pgjax.core.keys import Key
from pgjax.core.spec import Spec
from pgjax.core.trees import Obs, Params, Tree

Metrics = dict[str, jax.Array]
"""Named scalars. NaN means that there is nothing to report."""


def mean_or_nan(total: ArrayLike, count: ArrayLike) -> jax.Array:
    """total / count, or NaN without a count. Its derivative is then 0, which spoils no other."""
    counted = jnp.greater(count, 0)
    return jnp.where(counted, total / jnp.where(counted, count, 1).astype(np.float32), jnp.nan)


class Finished(struct.PyTreeNode):
    """The episodes that ended during the latest `collect`."""

    count: jax.Array | np.int32 = np.int32(0)
    total_return: jax.Array | np.float32 = np.float32(0)
    total_length: jax.Array | np.float32 = np.float32(0)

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
        return {
            "episodes": jnp.asarray(self.count),
            "train_return": mean_or_nan(self.total_return, self.count),
            "episode_length": mean_or_nan(self.total_length, self.count),
        }


class Running(struct.PyTreeNode):
    """The episodes in progress, one for each environment: leading axis `[envs]`."""

    obs: Obs
    env_state: Tree
    returns: jax.Array
    lengths: jax.Array
    memory: Tree = None
    noise: Tree = None
    """The state of a noise process, if exploration has one."""


@dataclass_transform(kw_only_default=True, field_specifiers=(struct.field,))
class _Keyworded(struct.PyTreeNode):
    """Lets a subclass add fields that have no default."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__(kw_only=True)


class TrainState(_Keyworded):
    """What every run keeps. An algorithm adds its own fields in a subclass, through `extend`."""

    afresh: ClassVar[tuple[str, ...]] = (
        *("key", "steps", "surplus", "pending", "finished", "running"),
        *("opt_state", "traces", "normalizer/reward/sums"),
    )
    """Fields that fine-tuning starts anew, as it does replay. A subclass lists only its own."""

    spec: Spec = struct.field(pytree_node=False)
    """The spaces that the state was made for."""
    key: Key
    """Draw from it with `next_key`."""
    steps: Counter
    """Environment steps taken; `int(state.steps)` reads it."""
    surplus: jax.Array | np.uint32 = np.uint32(0)
    """Steps that `train` took beyond its budget. The next call counts them towards its own."""
    pending: jax.Array | np.uint32 = np.uint32(0)
    """Those of the `steps` that `update` has yet to finish with."""
    finished: Finished = Finished()
    """The episodes that ended during the latest `collect`."""
    running: Running | None = None
    """The episodes in progress."""
    params: Params = None
    """What is learned. A run has diverged once any of it is not finite."""

    @property
    def steps_learned(self) -> Counter:
        """Inside `update`, the steps before its batch. Step sizes follow this count."""
        return self.steps - self.pending

    @classmethod
    def extend(cls, state: "TrainState", **fields: Tree) -> Self:
        """Build this subclass from a plainer state and the added fields."""
        return cls(**(vars(state) | fields))

    def next_key(self) -> tuple[Self, Key]:
        """Return the state with its key advanced, and a fresh key to use."""
        kept, fresh = jax.random.split(self.key)
        return self.replace(key=kept), fresh

    def spare_key(self) -> Key:
        """A key that differs at every count of steps, and leaves the state's own as it is."""
        return jax.random.fold_in(jax.random.fold_in(self.key, 1), self.steps.low)
