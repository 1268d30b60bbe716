"""Stochastic hill climbing."""

import jax
import jax.numpy as jnp

import pgjax as pg
from pgjax import experience, networks, ops
from pgjax.types import Key, Metrics, Obs, Params, Positive, Rate, Size, Torso


class HillClimbingState(pg.TrainState):
    params: Params
    """θ, the present policy's."""


class HillClimbing(pg.Algorithm[HillClimbingState], name="hill-climbing"):
    """Hill climbing on a policy's undiscounted return (Russell and Norvig, chapter 4).

        θ ← the best of θ, θ + σε₁, …, θ + σε_n,  ε ~ N(0, I)

    θ is scored afresh beside its neighbours each time, so one lucky return cannot keep it in
    place. It stays on a tie.
    """

    network: Torso = pg.Linear()
    """The torso of the policy."""
    init_std: Positive = 0.1
    """A Gaussian policy's fixed deviation, in half-widths of the action's box."""
    num_episodes: Size = 2
    """Episodes by which each candidate is scored."""
    noise_std: Rate = 1.0
    """σ, the distance of the neighbours in each parameter."""
    num_neighbours: Size = 7
    """n, the neighbours to try in each iteration."""

    @property
    def collector(self) -> experience.Collector:
        return experience.Trials(self.propose, self.num_episodes, any_size=True)

    def actor(self, spec: pg.Spec) -> networks.PolicyNetwork:
        return networks.PolicyNetwork(self.network, spec, "fixed", self.init_std)

    @pg.compiled_query
    def policy(self, state: HillClimbingState, obs: Obs) -> networks.Policy:
        return self.actor(state.spec)(state.params, obs)

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> HillClimbingState:
        return HillClimbingState.extend(state, params=self.actor(state.spec).init(key))

    def propose(self, state: HillClimbingState, key: Key) -> jax.Array:
        """The flat parameter vectors to try next, `[P, D]`."""
        present, std = experience.flat_params(state), ops.value_at(self.noise_std, state.steps)
        noise = jax.random.normal(key, (self.num_neighbours, len(present)), present.dtype)
        return jnp.vstack([present, present + std * noise])

    @pg.compiled_update
    def update(
        self, state: HillClimbingState, batch: pg.Population
    ) -> tuple[HillClimbingState, Metrics]:
        best = jnp.argmax(batch.returns)
        state = experience.with_flat_params(state, batch.candidates[best])
        return state, {"best_return": batch.returns[best]}
