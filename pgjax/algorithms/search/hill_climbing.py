"""Stochastic hill climbing."""

from typing import Any

import jax
import jax.numpy as jnp

from pgjax.algorithms.search.base import PolicySearch
from pgjax.core.checks import Size
from pgjax.core.keys import Key
from pgjax.core.schedules import Rate, value_at
from pgjax.core.state import Metrics
from pgjax.experience.population import Population


class HillClimbing(PolicySearch, name="hill-climbing"):
    """Hill climbing on a policy's parameters (Russell and Norvig, chapter 4).

        θ ← the best of θ, θ + σε₁, …, θ + σε_n,  ε ~ N(0, I)

    θ is scored afresh beside its neighbours each time, so one lucky return cannot keep it in
    place. It stays on a tie.
    """

    noise_std: Rate = 1.0
    num_neighbours: Size = 7

    def propose(self, state: Any, key: Key) -> jax.Array:
        present, std = self.flat(state), value_at(self.noise_std, state.steps)
        return jnp.vstack([present, self.around(present, std, key, self.num_neighbours)])

    def update(self, state: Any, batch: Population) -> tuple[Any, Metrics]:
        best = jnp.argmax(batch.returns)
        return self.adopt(state, batch.candidates[best]), {"best_return": batch.returns[best]}
