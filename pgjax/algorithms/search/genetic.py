"""A genetic algorithm on real parameters."""

import jax
import jax.numpy as jnp

import pgjax as pg
from pgjax import experience, networks, ops
from pgjax.types import (
    Count,
    Fraction,
    Key,
    Metrics,
    Obs,
    Params,
    Positive,
    Rate,
    Size,
    Torso,
)


class GeneticState(pg.TrainState):
    params: Params
    """The best member of the latest generation."""
    ranked: jax.Array
    """That generation `[P, D]`, best first."""


class Genetic(pg.Algorithm[GeneticState], name="genetic"):
    """A genetic algorithm on the undiscounted return (Russell and Norvig, chapter 4).

    The elites pass on unchanged and are scored afresh. Every other member has two parents, each
    the best of a tournament. It takes each parameter from one of them, and then mutates.
    """

    network: Torso = pg.Linear()
    """The torso of the policy."""
    init_std: Positive = 0.1
    """A Gaussian policy's fixed deviation, in half-widths of the action's box."""
    num_episodes: Size = 2
    """Episodes by which each candidate is scored."""
    noise_std: Rate = 0.5
    """The deviation of the mutation in each parameter."""
    crossover_rate: Fraction = 0.5
    """The chance that a parameter comes from the second parent."""
    population_size: Size = 16
    """Members of each generation."""
    num_elites: Count = 2
    """The best of them, which pass on unchanged."""
    tournament_size: Size = 3
    """The random members of which the best becomes a parent."""

    def validate(self) -> None:
        if self.num_elites >= self.population_size:
            raise pg.InputError("num_elites must be below population_size, or no child is born")

    @property
    def collector(self) -> experience.Collector:
        return experience.Trials(self.propose, self.num_episodes)

    def actor(self, spec: pg.Spec) -> networks.PolicyNetwork:
        return networks.PolicyNetwork(self.network, spec, "fixed", self.init_std)

    @pg.compiled_query
    def policy(self, state: GeneticState, obs: Obs) -> networks.Policy:
        return self.actor(state.spec)(state.params, obs)

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> GeneticState:
        state = state.replace(params=self.actor(state.spec).init(key))
        ancestors = jnp.tile(experience.flat_params(state), (self.population_size, 1))
        return GeneticState.extend(state, ranked=ancestors)

    def propose(self, state: GeneticState, key: Key) -> jax.Array:
        """The flat parameter vectors to try next, `[P, D]`."""
        parents_key, mixing_key, noise_key = jax.random.split(key, 3)
        shape = (2, self.population_size - self.num_elites, self.tournament_size)
        winners = jax.random.randint(parents_key, shape, 0, self.population_size).min(-1)
        first, second = state.ranked[winners]
        crossed = jax.random.bernoulli(mixing_key, self.crossover_rate, first.shape)
        noise = jax.random.normal(noise_key, first.shape, first.dtype)
        children = (
            jnp.where(crossed, second, first) + ops.value_at(self.noise_std, state.steps) * noise
        )
        return jnp.vstack([state.ranked[: self.num_elites], children])

    @pg.compiled_update
    def update(self, state: GeneticState, batch: pg.Population) -> tuple[GeneticState, Metrics]:
        ranked = batch.candidates[ops.best_first(batch.returns)]
        state = experience.with_flat_params(state, ranked[0]).replace(ranked=ranked)
        return state, {"best_return": batch.returns.max(), "spread": ops.spread(ranked).mean()}
