"""What gradient-free search learns from: parameter vectors and their returns."""

import jax
from flax import struct
from jax.flatten_util import ravel_pytree

from pgjax.core.state import Metrics, TrainState


class Population(struct.PyTreeNode):
    """The batch of a search algorithm."""

    candidates: jax.Array
    """Flat parameter vectors, `[P, D]`."""
    returns: jax.Array
    """Each one's mean return, `[P]`. NaN counts as the worst."""
    info: Metrics = struct.field(default_factory=dict)
    """The means of the scalars in the environment's `info`."""


def flat_params(state: TrainState) -> jax.Array:
    """`state.params` as one vector `[D]`."""
    return ravel_pytree(state.params)[0]


def with_flat_params[State: TrainState](state: State, flat: jax.Array) -> State:
    """The state whose parameters are `flat [D]`."""
    return state.replace(params=ravel_pytree(state.params)[1](flat))
