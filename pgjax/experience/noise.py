"""Exploration noise that persists from step to step.

Each process is standard normal at every step, so a single action has the policy's distribution.
"""

from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.scipy.special import ndtr
from jax.typing import ArrayLike

from pgjax.core import checks
from pgjax.core.checks import Fraction, Size
from pgjax.core.config import Config
from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.spaces import Box
from pgjax.core.spec import Spec
from pgjax.core.trees import Tree
from pgjax.ops.distributions import EpsilonGreedy, Gaussian, Joint, SquashedGaussian, UniformOr


class Process(Config):
    """What a collector needs of a noise. It runs on across the ends of episodes."""

    def start(self, key: Key, shape: tuple[int, ...]) -> jax.Array:
        """A state for noise of the shape `[envs, ...]`."""
        raise NotImplementedError

    def advance(self, state: jax.Array, key: Key) -> tuple[jax.Array, jax.Array]:
        """The next state, and its noise."""
        raise NotImplementedError


class StickyNoise(Process):
    """Each environment keeps its noise with some probability, or else draws it anew.

    With ε-greedy actions this repeats a random action, as in Dabney et al. 2021.
    """

    keep: Fraction = 0.9
    """That probability. A draw lasts 1 / (1 − keep) steps on average."""

    def start(self, key: Key, shape: tuple[int, ...]) -> jax.Array:
        return jax.random.normal(key, shape, np.float32)

    def advance(self, state: jax.Array, key: Key) -> tuple[jax.Array, jax.Array]:
        keep_key, noise_key = jax.random.split(key)
        keeps = jax.random.uniform(keep_key, (len(state),) + (1,) * (state.ndim - 1)) < self.keep
        state = jnp.where(keeps, state, self.start(noise_key, state.shape))
        return state, state


class ColouredNoise(Process):
    """Noise whose power goes as 1 / frequency^exponent (Eberhard et al. 2023).

    It is a weighted sum of autoregressive processes, each twice as slow as the last.
    """

    exponent: Annotated[float, checks.number("between 0 and 2", lambda x: abs(x - 1) <= 1)] = 1.0
    """1 is pink. Towards 0 it is whiter, and towards 2 redder."""
    octaves: Annotated[Size, checks.whole(1, 24)] = 8
    """The number of processes. The slowest forgets in about 2^(octaves − 2) steps."""

    def start(self, key: Key, shape: tuple[int, ...]) -> jax.Array:
        return jax.random.normal(key, (*shape, self.octaves), np.float32)

    def advance(self, state: jax.Array, key: Key) -> tuple[jax.Array, jax.Array]:
        times = 2 ** np.arange(-1, self.octaves - 1, dtype=np.float32)
        kept, renewed = np.exp(-1 / times), np.sqrt(-np.expm1(-2 / times))
        state = state * kept + self.start(key, state.shape[:-1]) * renewed
        weights = jnp.sqrt(jax.nn.softmax((self.exponent - 1) * np.log(times)))
        return state, (state * weights).sum(-1)


_NAMED = {"sticky": StickyNoise, "coloured": ColouredNoise}
NoiseProcess = Annotated[Process | None, checks.optional(checks.instance(Process, _NAMED))]
"""`StickyNoise(...)`, `ColouredNoise(...)`, or None for a fresh draw at each step."""


def noise_shape(spec: Spec) -> tuple[int, ...]:
    """The shape of the noise behind one action."""
    return spec.action.shape if isinstance(spec.action, Box) else (spec.num_actions + 1,)


class Driven(struct.PyTreeNode):
    """A `policy` whose samples come from standard normal `noise`, and not from a key."""

    policy: Tree
    noise: jax.Array

    def sample(self, key: Key) -> jax.Array:
        return _action(self.policy, self.noise)

    def mode(self) -> jax.Array:
        return self.policy.mode()

    def log_prob(self, action: ArrayLike) -> jax.Array:
        return self.policy.log_prob(action)

    def entropy(self) -> jax.Array:
        return self.policy.entropy()


def _action(policy: object, noise: jax.Array) -> jax.Array:
    match policy:
        case Gaussian():
            return policy.mean + policy.std * noise
        case SquashedGaussian():
            return policy.space.squash(_action(policy.gaussian, noise))
        case UniformOr():
            low, high = policy.space.bounds
            uniform = low + (high - low) * ndtr(noise)
            return jnp.where(policy.uniform, uniform, _action(policy.policy, noise))
        case Joint():
            return policy.space.member(_action(policy.numbers, noise))
        case EpsilonGreedy():
            return policy.action_for(ndtr(noise))
    raise InputError(f"a noise process cannot drive a {type(policy).__name__}")
