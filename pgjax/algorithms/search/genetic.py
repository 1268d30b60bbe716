"""A genetic algorithm on real parameters."""

from typing import Any

import jax
import jax.numpy as jnp

from pgjax.algorithms.search.base import PolicySearch, best_first
from pgjax.core.checks import Count, Fraction, Size
from pgjax.core.env import Env
from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.schedules import Rate, value_at
from pgjax.core.state import Metrics, TrainState
from pgjax.experience.population import Population


class GeneticState(TrainState):
    ranked: Any = None
    """The latest generation `[P, D]`, best first."""


class Genetic(PolicySearch, name="genetic"):
    """A genetic algorithm (Russell and Norvig, chapter 4).

    The best `num_elites` pass on unchanged and are scored afresh. Every other member has two
    parents, each the best of `tournament_size` random draws. It takes each parameter from the
    second with probability `crossover_rate`, then adds N(0, noise_std²). The policy is the best
    member of the latest generation.
    """

    noise_std: Rate = 0.5
    crossover_rate: Fraction = 0.5
    population_size: Size = 16
    num_elites: Count = 2
    tournament_size: Size = 3

    def validate(self) -> None:
        super().validate()
        if self.num_elites >= self.population_size:
            raise InputError("num_elites must be below population_size, or no child is born")

    def setup(self, state: Any, key: Key, env: Env) -> Any:
        state = super().setup(state, key, env)
        ancestors = jnp.tile(self.flat(state), (self.population_size, 1))
        return GeneticState.extend(state, ranked=ancestors)

    def fixed_size(self, state: Any) -> int:
        return self.population_size

    def propose(self, state: Any, key: Key) -> jax.Array:
        parents_key, mixing_key, noise_key = jax.random.split(key, 3)
        count = self.population_size - self.num_elites
        shape = (2, count, self.tournament_size)
        winners = jax.random.randint(parents_key, shape, 0, self.population_size).min(-1)
        first, second = state.ranked[winners]
        crossed = jax.random.bernoulli(mixing_key, self.crossover_rate, first.shape)
        std = value_at(self.noise_std, state.steps)
        children = self.around(jnp.where(crossed, second, first), std, noise_key, count)
        return jnp.vstack([state.ranked[: self.num_elites], children])

    def update(self, state: Any, batch: Population) -> tuple[Any, Metrics]:
        ranked = batch.candidates[best_first(batch.returns)]
        state = self.adopt(state, ranked[0]).replace(ranked=ranked)
        return state, {"best_return": batch.returns.max(), "spread": ranked.std(0).mean()}
