"""Ascent along gradients that come from differences of sampled returns."""

from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np

import pgjax as pg
from pgjax import experience, networks
from pgjax.types import Key, Metrics, Obs, Params, Positive, Size, Torso, one_of

_FEWEST_CANDIDATES = 16
_SHORTEST_STEP = 1 / 256
_TINY = 1e-20


class DifferencesState(pg.TrainState):
    afresh = ("gradient", "direction", "move", "curvature", "age", "origin")

    params: Params
    """θ, the present policy's."""
    gradient: jax.Array
    """g, at the last probe."""
    direction: jax.Array
    """d, of the last line search."""
    move: jax.Array
    """s, the step that it took."""
    curvature: jax.Array | None
    """For BFGS: H, the estimate of −(∇²J)⁻¹."""
    age: jax.Array
    """Iterations so far. Even ones probe, and odd ones search along a line."""
    origin: Key
    """What the episodes' random numbers follow from."""


State = DifferencesState


class FiniteDifferences(pg.Algorithm[State], name="finite-differences"):
    """Ascent on a policy's undiscounted return, with common random numbers (Ng and Jordan 2000).

    One iteration probes g_i = [J(θ + h e_i) − J(θ − h e_i)] / 2h, and the next finds the best θ
    along a direction d. With y = g_old − g, that is

        gradient     d = g
        conjugate    d = g + max(0, −gᵀy / g_oldᵀg_old) d_old   (Polak and Ribière 1969)
        bfgs         d = H g,   H ← (I − s yᵀ / sᵀy) H (I − y sᵀ / sᵀy) + s sᵀ / sᵀy

    All episodes meet the same random numbers until the next restart, so that J is one fixed
    function, as the last two need.
    """

    network: Torso = pg.Linear()
    """The torso of the policy."""
    init_std: Positive = 0.1
    """A Gaussian policy's fixed deviation, in half-widths of the action's box."""
    num_episodes: Size = 2
    """Episodes by which each candidate is scored."""
    method: Annotated[str, one_of("gradient", "conjugate", "bfgs")] = "gradient"
    """gradient, conjugate or bfgs."""
    probe_size: Positive = 1.0
    """h. With discrete actions J is a staircase, so this must be large enough to change some."""
    max_step: Positive = 10.0
    """The longest step that a line search tries."""
    restart_period: Size = 5
    """Line searches until new random numbers are drawn, and d starts again as g."""

    @property
    def collector(self) -> experience.Collector:
        return experience.Trials(self.propose, self.num_episodes, scenarios=self.scenarios)

    def actor(self, spec: pg.Spec) -> networks.PolicyNetwork:
        return networks.PolicyNetwork(self.network, spec, "fixed", self.init_std)

    @pg.compiled_query
    def policy(self, state: State, obs: Obs) -> networks.Policy:
        return self.actor(state.spec)(state.params, obs)

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> State:
        actor_key, origin = jax.random.split(key)
        state = state.replace(params=self.actor(state.spec).init(actor_key))
        zeros = jnp.zeros_like(experience.flat_params(state))
        curvature = jnp.eye(len(zeros), dtype=zeros.dtype) if self.method == "bfgs" else None
        return State.extend(
            state,
            gradient=zeros,
            direction=zeros,
            move=zeros,
            curvature=curvature,
            age=jnp.int32(0),
            origin=origin,
        )

    def scenarios(self, state: State) -> Key:
        """The key of the episodes' random numbers."""
        return jax.random.fold_in(state.origin, state.age // (2 * self.restart_period))

    def step_lengths(self, state: State) -> jax.Array:
        """What a line search tries: 0, and then ever longer steps."""
        count = max(2 * len(state.gradient), _FEWEST_CANDIDATES)
        return self.max_step * jnp.float32(np.append(0, np.geomspace(_SHORTEST_STEP, 1, count - 1)))

    def propose(self, state: State, key: Key) -> jax.Array:
        """The flat parameter vectors to try next, `[P, D]`."""
        present, lengths = experience.flat_params(state), self.step_lengths(state)
        axes = jnp.eye(len(lengths) // 2, len(present), dtype=present.dtype)
        probes = self.probe_size * jnp.vstack([axes, -axes])
        return present + jnp.where(
            state.age % 2 == 0, probes, lengths[:, None] * _unit(state.direction)
        )

    def after_probes(self, state: State, returns: jax.Array) -> State:
        """The state with g and d."""
        above, below = returns.reshape(2, -1)[:, : len(state.gradient)]
        gradient = jnp.where(jnp.isfinite(above - below), above - below, 0) / (2 * self.probe_size)
        change, move = state.gradient - gradient, state.move
        goes_on = (state.age % (2 * self.restart_period) > 0) & move.any()
        direction, curvature = gradient, state.curvature
        if self.method == "conjugate":
            share = -gradient @ change / (state.gradient @ state.gradient + _TINY)
            direction += goes_on * jnp.maximum(share, 0) * state.direction
        if curvature is not None:
            identity, bend = jnp.eye(len(move), dtype=move.dtype), move @ change
            inverse = 1 / jnp.where(
                bend > _TINY, bend, jnp.inf
            )  # it learns only where J is concave
            image = curvature @ change
            curvature += inverse * (
                (1 + inverse * change @ image) * jnp.outer(move, move)
                - jnp.outer(image, move)
                - jnp.outer(move, image)
            )
            curvature = jnp.where(goes_on, curvature, identity)
            direction = curvature @ gradient
        direction = jnp.where(direction @ gradient > 0, direction, gradient)
        return state.replace(gradient=gradient, direction=direction, curvature=curvature)

    def after_line(self, state: State, returns: jax.Array) -> State:
        """The state at the top of a parabola through the best step and its neighbours."""
        lengths, best = self.step_lengths(state), jnp.argmax(returns)
        around = jnp.clip(best, 1, len(lengths) - 2) + jnp.arange(-1, 2)
        (before, middle, after), slopes = (
            lengths[around],
            jnp.diff(returns[around]) / jnp.diff(lengths[around]),
        )
        is_peak = (
            (best == around[1]) & (slopes[0] > 0) & (slopes[1] < 0) & jnp.isfinite(slopes).all()
        )
        share = jnp.where(is_peak, slopes[0], 0) / jnp.where(is_peak, slopes[0] - slopes[1], 1)
        top = (before + middle + share * (after - before)) / 2
        move = jnp.where(is_peak, top, lengths[best]) * _unit(state.direction)
        return experience.with_flat_params(state, experience.flat_params(state) + move).replace(
            move=move
        )

    @pg.compiled_update
    def update(self, state: State, batch: pg.Population) -> tuple[State, Metrics]:
        # Keys cannot be selected between, and neither step changes them.
        bare = state.replace(key=None, origin=None)
        new = jax.lax.cond(
            state.age % 2 == 0, self.after_probes, self.after_line, bare, batch.returns
        )
        new = new.replace(key=state.key, origin=state.origin, age=state.age + 1)
        return new, {"best_return": batch.returns.max()}


def _unit(vector: jax.Array) -> jax.Array:
    return vector * jax.lax.rsqrt(vector @ vector + _TINY)


pg.register("conjugate-gradient", FiniteDifferences, method="conjugate")
pg.register("quasi-newton", FiniteDifferences, method="bfgs")
