"""The cross-entropy method."""

import jax
import jax.numpy as jnp

import pgjax as pg
from pgjax import experience, networks, ops
from pgjax.types import Key, Metrics, Obs, Params, Positive, Rate, Size, Torso


class CEMState(pg.TrainState):
    params: Params
    """μ, the present policy's."""
    spread: jax.Array
    """σ, the deviation of each parameter among the elites, `[D]`."""


class CEM(pg.Algorithm[CEMState], name="cem"):
    """The cross-entropy method (Rubinstein 1999) with added noise (Szita and Lőrincz 2006).

        θ_i ~ N(μ, σ² + noise_std²),   μ, σ ← the mean and deviation of the best `num_elites`

    It maximises the undiscounted return.
    """

    network: Torso = pg.Linear()
    """The torso of the policy."""
    init_std: Positive = 0.1
    """A Gaussian policy's fixed deviation, in half-widths of the action's box."""
    num_episodes: Size = 2
    """Episodes by which each candidate is scored."""
    init_spread: Positive = 1.0
    """σ at the start."""
    noise_std: Rate = 0.1
    """Noise that keeps σ from vanishing too early."""
    population_size: Size = 16
    """Candidates in each iteration."""
    num_elites: Size = 4
    """The best of them, to which μ and σ are fitted."""

    def validate(self) -> None:
        if self.num_elites >= self.population_size:
            raise pg.InputError("num_elites must be below population_size, or nothing is selected")

    @property
    def collector(self) -> experience.Collector:
        return experience.Trials(self.propose, self.num_episodes)

    def actor(self, spec: pg.Spec) -> networks.PolicyNetwork:
        return networks.PolicyNetwork(self.network, spec, "fixed", self.init_std)

    @pg.compiled_query
    def policy(self, state: CEMState, obs: Obs) -> networks.Policy:
        return self.actor(state.spec)(state.params, obs)

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> CEMState:
        state = state.replace(params=self.actor(state.spec).init(key))
        return CEMState.extend(
            state, spread=jnp.full_like(experience.flat_params(state), self.init_spread)
        )

    def propose(self, state: CEMState, key: Key) -> jax.Array:
        """The flat parameter vectors to try next, `[P, D]`."""
        mean = experience.flat_params(state)
        std = jnp.sqrt(state.spread**2 + ops.value_at(self.noise_std, state.steps) ** 2)
        return mean + std * jax.random.normal(key, (self.population_size, len(mean)), mean.dtype)

    @pg.compiled_update
    def update(self, state: CEMState, batch: pg.Population) -> tuple[CEMState, Metrics]:
        elites = batch.candidates[ops.best_first(batch.returns)[: self.num_elites]]
        state = experience.with_flat_params(state, elites.mean(0)).replace(
            spread=ops.spread(elites)
        )
        return state, {"best_return": batch.returns.max(), "spread": state.spread.mean()}
