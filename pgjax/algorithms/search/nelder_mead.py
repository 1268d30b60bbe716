"""The simplex method of Nelder and Mead."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.algorithms.search.base import PolicySearch, best_first
from pgjax.core.checks import Positive, Size
from pgjax.core.env import Env
from pgjax.core.keys import Key
from pgjax.core.state import Metrics, TrainState
from pgjax.experience.population import Population

# Reflection, expansion, and contraction outside and inside the simplex.
_MOVES = np.array([1.0, 2.0, 0.5, -0.5], np.float32)
_SHRINK = 0.5


class SimplexState(TrainState):
    simplex: Any = None
    """The vertices `[D + 1, D]`."""
    is_ranked: Any = None
    """Whether they have been scored and stand best first; not so after shrinking or starting."""
    age: Any = None
    """Iterations since the simplex was built."""


class NelderMead(PolicySearch, name="nelder-mead"):
    """The simplex method (Nelder and Mead 1965), for noisy returns.

    With c the centre of the other vertices, the worst vertex w is replaced by c + μ (c − w) for
    μ = 1, 2, ½ or −½, or else the simplex shrinks halfway to its best vertex, which is the policy.
    Each iteration scores all D + 1 vertices afresh beside the four trial points. Noise makes the
    simplex collapse, so every `restart_period` iterations it is rebuilt about the best vertex,
    with edges of length `simplex_size`.
    """

    simplex_size: Positive = 2.0
    restart_period: Size = 30

    def _simplex_at(self, corner: jax.Array) -> jax.Array:
        size = len(corner)
        return corner + self.simplex_size * jnp.eye(size + 1, size, -1, corner.dtype)

    def setup(self, state: Any, key: Key, env: Env) -> Any:
        state = super().setup(state, key, env)
        simplex = self._simplex_at(self.flat(state))
        return SimplexState.extend(state, simplex=simplex, is_ranked=False, age=jnp.int32(0))

    def fixed_size(self, state: Any) -> int:
        return len(state.simplex) + len(_MOVES)

    def propose(self, state: Any, key: Key) -> jax.Array:
        centre = state.simplex[:-1].mean(0)
        return jnp.vstack([state.simplex, centre + _MOVES[:, None] * (centre - state.simplex[-1])])

    def update(self, state: Any, batch: Population) -> tuple[Any, Metrics]:
        last = len(state.simplex) - 1
        others, worst = batch.returns[:last], batch.returns[last]
        reflected, expanded, outside, inside = batch.returns[last + 1 :]
        # The trial point that replaces the worst vertex, counted from 1; 0 keeps that vertex.
        move = state.is_ranked * jnp.select(
            [(reflected > others.max()) & (expanded > reflected), reflected > others.min()],
            [2, 1],
            jnp.where(reflected > worst, 3 * (outside >= reflected), 4 * (inside > worst)),
        )
        kept = jnp.append(jnp.arange(last), last + move)
        simplex = batch.candidates[kept[best_first(batch.returns[kept])]]
        best, shrinks = simplex[0], state.is_ranked & (move == 0)
        simplex = jnp.where(shrinks, best + _SHRINK * (simplex - best), simplex)
        age = (state.age + 1) % self.restart_period
        state = self.adopt(state, best).replace(
            simplex=jnp.where(age == 0, self._simplex_at(best), simplex),
            is_ranked=~shrinks & (age > 0),
            age=age,
        )
        return state, {"best_return": batch.returns[kept].max(), "spread": simplex.std(0).mean()}
