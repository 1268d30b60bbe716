"""The cross-entropy method."""

from typing import Any

import jax
import jax.numpy as jnp

from pgjax.algorithms.search.base import PolicySearch, best_first
from pgjax.core.checks import Positive, Size
from pgjax.core.env import Env
from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.schedules import Rate, value_at
from pgjax.core.state import Metrics, TrainState
from pgjax.experience.population import Population


class CEMState(TrainState):
    spread: Any = None
    """The standard deviation of each parameter among the elites, `[D]`."""


class CEM(PolicySearch, name="cem"):
    """The cross-entropy method (Rubinstein 1999) with added noise (Szita and Lőrincz 2006).

        θ_i ~ N(μ, σ² + noise_std²),   μ, σ ← the mean and deviation of the best `num_elites`

    The policy is μ, and σ starts at `init_spread`. The noise keeps σ from vanishing too early.
    """

    init_spread: Positive = 1.0
    noise_std: Rate = 0.1
    population_size: Size = 16
    num_elites: Size = 4

    def validate(self) -> None:
        super().validate()
        if self.num_elites >= self.population_size:
            raise InputError("num_elites must be below population_size, or nothing is selected")

    def setup(self, state: Any, key: Key, env: Env) -> Any:
        state = super().setup(state, key, env)
        return CEMState.extend(state, spread=jnp.full_like(self.flat(state), self.init_spread))

    def fixed_size(self, state: Any) -> int:
        return self.population_size

    def propose(self, state: Any, key: Key) -> jax.Array:
        std = jnp.sqrt(state.spread**2 + value_at(self.noise_std, state.steps) ** 2)
        return self.around(self.flat(state), std, key, self.population_size)

    def update(self, state: Any, batch: Population) -> tuple[Any, Metrics]:
        elites = batch.candidates[best_first(batch.returns)[: self.num_elites]]
        state = self.adopt(state, elites.mean(0)).replace(spread=elites.std(0))
        return state, {"best_return": batch.returns.max(), "spread": state.spread.mean()}
