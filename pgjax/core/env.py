"""The environment interface."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from pgjax.core.config import Config
from pgjax.core.keys import Key
from pgjax.core.spec import Spec


class Step(NamedTuple):
    """One step's outcome. After an ending, `obs` and `state` begin the next episode."""

    obs: jax.Array
    state: Any
    reward: jax.Array
    next_obs: jax.Array
    """The true successor, also where the episode ended."""
    terminated: jax.Array
    truncated: jax.Array


class Env(Config):
    """One environment as a pytree, whose leaves are the parameters that a sweep can vary."""

    @property
    def name(self) -> str:
        """The name that presets and results use."""
        return type(self).__name__

    @property
    def spec(self) -> Spec:
        """Spaces and time limit."""
        raise NotImplementedError

    def reset(self, key: Key) -> tuple[jax.Array, Any]:
        """Begin an episode: return its first observation and the environment's state."""
        raise NotImplementedError

    def step(self, key: Key, state: Any, action: jax.Array) -> Step:
        """Take the legal action nearest to `action`, and reset if the episode ends."""
        raise NotImplementedError

    def after_steps(self, steps: jax.Array) -> Self:
        """The task as it stands after so many steps of training, for one that changes."""
        return self

    def parameters(self) -> dict[str, Any]:
        """The values that `with_params` can change."""
        return self.fields()

    def with_params(self, **changes: Any) -> Self:
        """Return a copy with some parameters changed, as the grid axis `env.NAME` does."""
        return self.replace(**changes)

    def protocol(self) -> dict[str, Any]:
        """The facts without which scores cannot be compared. Results record them."""
        return {"max_steps": self.spec.max_steps}


class Restarting(Env):
    """`inner` as a continuing task: a termination leads to the next episode's first state."""

    inner: Env

    @property
    def spec(self) -> Spec:
        return self.inner.spec

    def reset(self, key: Key) -> tuple[jax.Array, Any]:
        return self.inner.reset(key)

    def step(self, key: Key, state: Any, action: jax.Array) -> Step:
        step = self.inner.step(key, state, action)
        return step._replace(
            next_obs=jnp.where(step.terminated, step.obs, step.next_obs),
            terminated=jnp.zeros_like(step.terminated),
            truncated=step.terminated | step.truncated,
        )


def is_traced(tree: Any) -> bool:
    """Whether any leaf is a tracer."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def strong(tree: Any) -> Any:
    """Drop weak types, which would make a second call with the first one's output recompile."""

    def fix(leaf: Any) -> Any:
        leaf = jnp.asarray(leaf)
        return (
            jax.lax.convert_element_type(leaf, leaf.dtype) if jax.typeof(leaf).weak_type else leaf
        )

    return jax.tree.map(fix, tree)
