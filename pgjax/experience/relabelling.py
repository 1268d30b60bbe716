"""What algorithms share that teach another one by a reward of their own making."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from pgjax.core.keys import Key
from pgjax.core.state import Metrics, TrainState
from pgjax.core.transition import Transition
from pgjax.core.trees import Tree
from pgjax.experience.replay import Replay


def sample_valid(steps: Transition, key: Key, count: int) -> Transition:
    """`count` of the `[B]` steps that are not padding, drawn with replacement."""
    rows = jax.random.randint(key, (count,), 0, jnp.maximum(steps.count, 1))
    if steps.valid is not None:
        rows = jnp.nonzero(steps.valid, size=len(steps.valid))[0][rows]
    return jax.tree.map(lambda x: x[rows], steps)


def has_replay(state: TrainState) -> bool:
    """Whether the state is that of a learner which draws its steps from a buffer."""
    return isinstance(getattr(state, "replay", None), Replay)


def update_relabelled(
    update: Callable[[Tree, Transition], tuple[Tree, Metrics]],
    state: Tree,
    batch: Transition,
    rewards: jax.tree_util.Partial,
) -> tuple[Tree, Metrics]:
    """A learner's `update`, in which `rewards(steps [B])` pays for the batch and for all replay.

    The metrics gain the batch's mean reward, as `imitation_reward`.
    """
    steps = batch.flatten()
    reward = rewards(steps)
    if has_replay(state):
        state = state.replace(replay=state.replay.replace(relabel=rewards))
    state, metrics = update(state, batch.replace(reward=reward.reshape(batch.reward.shape)))
    if has_replay(state):
        state = state.replace(replay=state.replay.replace(relabel=None))
    return state, metrics | {"imitation_reward": reward.mean(where=steps.valid)}
