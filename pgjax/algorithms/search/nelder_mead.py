"""The simplex method of Nelder and Mead."""

import jax
import jax.numpy as jnp
import numpy as np

import pgjax as pg
from pgjax import experience, networks, ops
from pgjax.types import Key, Metrics, Obs, Params, Positive, Size, Torso

# Reflection, expansion, and contraction outside and inside the simplex.
_MOVES = np.array([1.0, 2.0, 0.5, -0.5], np.float32)
_SHRINK = 0.5


class SimplexState(pg.TrainState):
    params: Params
    """The best vertex."""
    simplex: jax.Array
    """The vertices `[D + 1, D]`."""
    is_ranked: jax.Array
    """Whether they have been scored and stand best first; not so after shrinking or starting."""
    age: jax.Array
    """Iterations since the simplex was built."""


class NelderMead(pg.Algorithm[SimplexState], name="nelder-mead"):
    """The simplex method (Nelder and Mead 1965), on the noisy undiscounted return.

    With c the centre of the other vertices, the worst vertex w is replaced by c + μ (c − w) for
    μ = 1, 2, ½ or −½, or else the simplex shrinks halfway to its best vertex, which is the policy.
    Each iteration scores all D + 1 vertices afresh beside the four trial points.
    """

    network: Torso = pg.Linear()
    """The torso of the policy."""
    init_std: Positive = 0.1
    """A Gaussian policy's fixed deviation, in half-widths of the action's box."""
    num_episodes: Size = 2
    """Episodes by which each candidate is scored."""
    simplex_size: Positive = 2.0
    """The length of a fresh simplex's edges."""
    restart_period: Size = 30
    """Iterations until it is rebuilt about its best vertex, as noise makes it collapse."""

    @property
    def collector(self) -> experience.Collector:
        return experience.Trials(self.propose, self.num_episodes)

    def actor(self, spec: pg.Spec) -> networks.PolicyNetwork:
        return networks.PolicyNetwork(self.network, spec, "fixed", self.init_std)

    @pg.compiled_query
    def policy(self, state: SimplexState, obs: Obs) -> networks.Policy:
        return self.actor(state.spec)(state.params, obs)

    def simplex_at(self, corner: jax.Array) -> jax.Array:
        size = len(corner)
        return corner + self.simplex_size * jnp.eye(size + 1, size, -1, corner.dtype)

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> SimplexState:
        state = state.replace(params=self.actor(state.spec).init(key))
        simplex = self.simplex_at(experience.flat_params(state))
        return SimplexState.extend(
            state, simplex=simplex, is_ranked=jnp.bool(False), age=jnp.int32(0)
        )

    def propose(self, state: SimplexState, key: Key) -> jax.Array:
        """The flat parameter vectors to try next, `[P, D]`."""
        centre = state.simplex[:-1].mean(0)
        return jnp.vstack([state.simplex, centre + _MOVES[:, None] * (centre - state.simplex[-1])])

    @pg.compiled_update
    def update(self, state: SimplexState, batch: pg.Population) -> tuple[SimplexState, Metrics]:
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
        simplex = batch.candidates[kept[ops.best_first(batch.returns[kept])]]
        best, shrinks = simplex[0], state.is_ranked & (move == 0)
        simplex = jnp.where(shrinks, best + _SHRINK * (simplex - best), simplex)
        age = (state.age + 1) % self.restart_period
        state = experience.with_flat_params(state, best).replace(
            simplex=jnp.where(age == 0, self.simplex_at(best), simplex),
            is_ranked=~shrinks & (age > 0),
            age=age,
        )
        return state, {
            "best_return": batch.returns[kept].max(),
            "spread": ops.spread(simplex).mean(),
        }
