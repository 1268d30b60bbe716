"""The problem on which the plain gradient stalls and the natural one does not."""

import jax
import numpy as np

from pgjax.core.text import constructible
from pgjax.envs.finite import FiniteMDP
from pgjax.envs.registry import problem


@problem("kakade-two-state")
def kakade_two_state() -> FiniteMDP:
    """Stay (action 0) or switch (1). Staying pays 1 in state 0 and 2 in state 1 (Kakade 2001)."""
    transitions = np.eye(2)[[[0, 1], [1, 0]]]
    return FiniteMDP(transitions, [[1, 0], [2, 0]], start=[0.8, 0.2])


@constructible
def stay_features(obs: jax.Array, action: jax.Array) -> jax.Array:
    """φ(s, a) for the paper's policy, in which the chance of staying in s is sigmoid(θ_s)."""
    return jax.nn.one_hot(obs, 2) * (action == 0)
