"""Several shuffled passes over each rollout."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from pgjax.algorithms.collecting import RolloutAlgorithm
from pgjax.core.checks import Size
from pgjax.core.errors import InputError
from pgjax.core.memory import tree_bytes
from pgjax.core.state import Metrics
from pgjax.ops.shuffle import permutations

# One gather for all passes is the faster way, until its result leaves the cache.
_GATHERED_BYTES = 2**20


class MinibatchLearner(RolloutAlgorithm):
    """Uses each rollout for `num_epochs` passes of `num_minibatches` gradient steps."""

    num_epochs: Size = 4
    num_minibatches: Size = 4

    def validate(self) -> None:
        super().validate()
        self._check_split(self.num_envs * self.num_steps, "num_envs × num_steps")

    def _check_split(self, size: int, source: str) -> None:
        if size % self.num_minibatches:
            raise InputError(
                f"{source} is {size}, which does not divide into "
                f"num_minibatches={self.num_minibatches} equal parts"
            )

    def epochs(
        self, step: Callable[[Any, Any], tuple[Any, Metrics]], state: Any, samples: Any
    ) -> tuple[Any, Metrics]:
        """Fold `step(state, minibatch)` over shuffles of `samples [B]`, and average its metrics."""
        size = len(jax.tree.leaves(samples)[0])
        self._check_split(size, "the batch's size")
        state, key = state.next_key()
        order = permutations(key, self.num_epochs, size).reshape(-1, size // self.num_minibatches)

        def taken(places: jax.Array) -> Any:
            return jax.tree.map(lambda x: x.at[places].get(mode="promise_in_bounds"), samples)

        if self.num_epochs * tree_bytes(samples) <= _GATHERED_BYTES:
            state, metrics = jax.lax.scan(step, state, taken(order))
        else:
            state, metrics = jax.lax.scan(lambda now, rows: step(now, taken(rows)), state, order)
        return state, jax.tree.map(jnp.mean, metrics)
