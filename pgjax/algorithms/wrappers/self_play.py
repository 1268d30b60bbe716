"""Training any learner against itself."""

from typing import Annotated

import jax
import jax.numpy as jnp

import pgjax as pg
from pgjax.types import Count, Fraction, Key, Metrics, Positive, Tree

# What acting does not need.
_UNUSED = ("running", "replay", "opt_state")


def _check_learner(name: str, value: object) -> object:
    value = pg.algorithm(value) if isinstance(value, str) else value
    if not isinstance(value, pg.RolloutAlgorithm | pg.EpisodeAlgorithm) or value.plays_both_sides:
        raise pg.InputError(f"{name} must be an algorithm that plays one side, such as ppo or dqn")
    return value


class SelfPlayState(pg.WrappedState):
    afresh = ("past", "stored")

    past: Tree
    """Earlier selves, `[snapshots, ...]`. The learner's state is `inner`."""
    stored: jax.Array
    """The snapshots that have been taken."""


class SelfPlay(pg.Wrapper[SelfPlayState], name="self-play"):
    """`learner` plays a game against itself, from both sides, and learns from its own moves.

    In each iteration the opponent is the present policy or, with probability `past_share`, one of
    the latest `snapshots` earlier ones (Bansal et al. 2018), which keeps it from forgetting how to
    beat them. The environment's own opponent serves only for scores. Nothing is assumed about what
    the players see, so it also suits cards and matrix games.
    """

    learner: Annotated[pg.Algorithm, _check_learner] = pg.PPO()
    """The algorithm that learns. Its fields are `learner.FIELD`."""
    snapshots: Count = 8
    """The earlier selves that are kept. With 0 it only meets its present self."""
    snapshot_period: Positive = 10_000.0
    """The steps between two snapshots."""
    past_share: Fraction = 0.2
    """The share of the iterations that are played against a snapshot."""

    plays_both_sides = True

    @property
    def wrapped(self) -> pg.Algorithm:
        return self.learner

    def check_env(self, env: pg.Env) -> None:
        super().check_env(env)
        if not isinstance(env, pg.Versus):
            raise pg.InputError(f"{self.name} needs a game for two, which {env.name} is not")

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> SelfPlayState:
        assert isinstance(env, pg.Versus)
        inner = self.learner.init(key, env.against(pg.RandomPlay())).replace(running=None)
        past = jax.tree.map(lambda x: jnp.repeat(x[None], self.snapshots, 0), _acting(inner))
        return SelfPlayState.extend(state, inner=inner, past=past, stored=jnp.int32(0))

    def mirror(self, env: pg.Env, rival: pg.TrainState) -> pg.Versus:
        """The game on both sides, against the learner in this state."""
        assert isinstance(env, pg.Versus)
        agent = pg.LiveAgent(self.learner, rival.replace(**dict.fromkeys(_unused(rival))))
        return env.against(pg.Trained(agent, explores=True), side="both")

    def begin(self, state: SelfPlayState, env: pg.Env) -> SelfPlayState:
        return state.replace(inner=self.learner.begin(state.inner, self.mirror(env, state.inner)))

    @pg.compiled_collect
    def collect(self, state: SelfPlayState, env: pg.Env) -> tuple[SelfPlayState, pg.Transition]:
        rival = state.inner
        state, key = state.next_key()
        if self.snapshots:
            coin, draw = jax.random.uniform(key, (2,), jnp.float32)
            index = (draw * jnp.minimum(state.stored, self.snapshots)).astype(jnp.int32)

            def chosen(past: jax.Array, now: jax.Array) -> jax.Array:
                return jnp.where((coin < self.past_share) & (state.stored > 0), past[index], now)

            rival = rival.replace(**jax.tree.map(chosen, state.past, _acting(rival)))
        inner, batch = self.learner.collect(state.inner, self.mirror(env, rival))
        return state.replace(inner=inner, steps=inner.steps, finished=inner.finished), batch

    def steps_per_iteration(self) -> int | None:
        return self.learner.steps_per_iteration()

    @pg.compiled_update
    def update(self, state: SelfPlayState, batch: pg.Transition) -> tuple[SelfPlayState, Metrics]:
        inner, metrics = self.learner.update(state.inner, batch)
        state = state.replace(inner=inner)
        if not self.snapshots:
            return state, metrics
        now, before = (
            x.to_float() // self.snapshot_period for x in (state.steps, state.steps_learned)
        )
        is_due = (now > before) | (state.stored == 0)
        slot = jnp.where(is_due, state.stored % self.snapshots, self.snapshots)
        past = jax.tree.map(
            lambda x, new: x.at[slot].set(new, mode="drop"), state.past, _acting(inner)
        )
        return state.replace(past=past, stored=state.stored + is_due), metrics


def _unused(state: pg.TrainState) -> list[str]:
    return [name for name in _UNUSED if hasattr(state, name)]


def _acting(state: pg.TrainState) -> dict[str, Tree]:
    return {name: x for name, x in vars(state).items() if name not in (*_UNUSED, "spec", "key")}
