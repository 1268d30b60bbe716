"""Collectors: the ways in which an algorithm gathers one iteration's experience."""

import dataclasses
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp

from pgjax.core import checks
from pgjax.core.env import Env
from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.methods import check_spaces
from pgjax.core.state import Running, TrainState
from pgjax.core.transition import Transition, conform, info_means
from pgjax.core.trees import Tree
from pgjax.experience.episodes import Episodes, play
from pgjax.experience.noise import Process, noise_shape
from pgjax.experience.population import Population, flat_params, with_flat_params
from pgjax.experience.rollout import begin, rollout
from pgjax.ops.distributions import Distribution


class Agent(Protocol):
    """What a collector needs of an algorithm."""

    def initial_memory(self, state: Any, count: int) -> Tree: ...
    def decide(self, state: Any, running: Running, explore: bool) -> tuple[Distribution, Tree]: ...
    def meets(self, state: Any, env: Env) -> Env: ...
    def facing(self, state: Any, env: Env) -> Any: ...


class Collector(Protocol):
    """What `Algorithm.collector` returns."""

    @property
    def steps(self) -> int | None:
        """The steps in each batch, or None if that varies."""

    def begin[State: TrainState](self, agent: Agent, state: State, env: Env) -> State:
        """Start the environments that are kept running, if any."""

    def collect[State: TrainState](
        self, agent: Agent, state: State, env: Env
    ) -> tuple[State, Tree]:
        """A batch, and the state with its steps counted."""

    def conform(self, state: TrainState, batch: Tree) -> Tree:
        """A user's batch in the form of its own, or else `InputError`."""


def play_agent(
    agent: Agent,
    state: TrainState,
    env: Env,
    key: Key,
    count: int,
    explore: bool = False,
    **how: bool,
) -> Episodes:
    """Play `count` fresh episodes. `record=True` keeps their steps; `greedy` takes the mode."""
    check_spaces(state.spec, env)
    keys, memory = jax.random.split(key, count), agent.initial_memory(state, count)
    met = agent.meets(state, env)
    state = agent.facing(state, met)
    return play(met, lambda running: agent.decide(state, running, explore), keys, memory, **how)


def _counted[State: TrainState](state: State, episodes: Episodes) -> State:
    return state.replace(steps=state.steps + episodes.lengths.sum(), finished=episodes.finished)


@dataclasses.dataclass(frozen=True)
class Rollouts:
    """`num_steps` steps from each of `num_envs` environments that keep running."""

    num_envs: int
    num_steps: int
    noise: Process | None = None
    """What the actions' randomness follows, if it is not drawn anew at each step."""

    @property
    def steps(self) -> int:
        return checks.size("num_envs × num_steps", self.num_envs * self.num_steps)

    def begin[State: TrainState](self, agent: Agent, state: State, env: Env) -> State:
        state, key = state.next_key()
        keys, memory = (
            jax.random.split(key, self.num_envs),
            agent.initial_memory(state, self.num_envs),
        )
        running = begin(env, keys, memory)
        if self.noise:
            shape = self.num_envs, *noise_shape(state.spec)
            running = running.replace(noise=self.noise.start(state.spare_key(), shape))
        return state.replace(running=running)

    def collect[State: TrainState](
        self, agent: Agent, state: State, env: Env
    ) -> tuple[State, Transition]:
        state = self.begin(agent, state, env) if state.running is None else state
        state, key = state.next_key()
        assert state.running is not None
        if len(state.running.returns) != self.num_envs:
            raise InputError(
                f"the state runs {len(state.running.returns)} environments, but num_envs is "
                f"{self.num_envs}"
            )
        if (self.noise is None) != (state.running.noise is None):
            raise InputError("the state was made with another noise_process; make it anew")
        met = agent.meets(state, env)
        faced = agent.facing(state, met)
        running, batch, finished = rollout(
            met,
            lambda running: agent.decide(faced, running, True),
            state.running,
            key,
            self.num_steps,
            self.noise,
        )
        steps = state.steps + self.steps
        return state.replace(running=running, finished=finished, steps=steps), batch

    def conform(self, state: TrainState, batch: Tree) -> Transition:
        return conform(batch, state.spec)


@dataclasses.dataclass(frozen=True)
class WholeEpisodes:
    """One episode from each of `num_envs` environments, padded, with the mask `batch.valid`."""

    num_envs: int
    steps = None

    def begin[State: TrainState](self, agent: Agent, state: State, env: Env) -> State:
        return state

    def collect[State: TrainState](
        self, agent: Agent, state: State, env: Env
    ) -> tuple[State, Transition]:
        state, key = state.next_key()
        episodes = play_agent(agent, state, env, key, self.num_envs, explore=True, record=True)
        return _counted(state, episodes), episodes.batch

    def conform(self, state: TrainState, batch: Tree) -> Transition:
        return conform(batch, state.spec).with_valid()


@dataclasses.dataclass(frozen=True)
class Trials:
    """`num_episodes` with each of the flat parameter vectors `[P, D]` from `propose(state, key)`.

    All candidates meet the same random numbers, so their differences are less noisy.
    """

    propose: Callable[[Any, Key], jax.Array]
    num_episodes: int
    any_size: bool = False
    """Whether a user's batch may hold more or fewer candidates than are proposed."""
    scenarios: Callable[[Any], Key] | None = None
    """Gives the key of those numbers from the state, so that several batches can share them."""
    steps = None

    def begin[State: TrainState](self, agent: Agent, state: State, env: Env) -> State:
        return state

    def collect[State: TrainState](
        self, agent: Agent, state: State, env: Env
    ) -> tuple[State, Population]:
        state, key = state.next_key()
        propose_key, play_key = jax.random.split(key)

        play_key = play_key if self.scenarios is None else self.scenarios(state)

        def episodes_of(candidate: jax.Array, key: Key) -> Episodes:
            trial = with_flat_params(state, candidate)
            return play_agent(agent, trial, env, key, self.num_episodes, explore=True)

        candidates = self.propose(state, propose_key)
        episodes = jax.vmap(episodes_of, (0, None))(candidates, play_key)
        info = info_means({name: totals.sum(0) for name, totals in episodes.info.items()})
        return _counted(state, episodes), Population(candidates, episodes.returns.mean(1), info)

    def conform(self, state: TrainState, batch: Tree) -> Population:
        if not isinstance(batch, Population):
            raise InputError(f"batch must be a pgjax.Population, not {type(batch).__name__}")
        candidates, returns = (
            jnp.asarray(x, jnp.float32) for x in (batch.candidates, batch.returns)
        )
        count = None if self.any_size else len(jax.eval_shape(self.propose, state, state.key))
        size = flat_params(state).size
        if (
            returns.ndim != 1
            or candidates.shape != (count or max(len(returns), 1), size)
            or len(returns) != len(candidates)
        ):
            raise InputError(
                f"batch.candidates has shape {candidates.shape} and batch.returns {returns.shape}, "
                f"but ({count or 'P'}, {size}) and ({count or 'P'},) are expected"
            )
        return Population(candidates, jnp.where(jnp.isnan(returns), -jnp.inf, returns), batch.info)
