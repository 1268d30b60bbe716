"""Monte Carlo tree search, through the environment's simulator or a learned model."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from pgjax.algorithms.collecting import RolloutAlgorithm
from pgjax.algorithms.greedy import ActionValueLearner
from pgjax.algorithms.models import ModelLearner
from pgjax.algorithms.planning import uct
from pgjax.algorithms.temporal import TableState, in_order
from pgjax.algorithms.visits import Explorer, Optimistic
from pgjax.core.checks import NonNegative, Size
from pgjax.core.env import Env, Step
from pgjax.core.errors import InputError
from pgjax.core.keys import Key, fast_key
from pgjax.core.schedules import Probability, value_at
from pgjax.core.spec import Spec, batch_shape
from pgjax.core.state import Metrics
from pgjax.core.transition import Transition
from pgjax.envs.finite import FiniteMDP, Position
from pgjax.ops.distributions import EpsilonGreedy


class _TreeSearch(ActionValueLearner, RolloutAlgorithm):
    """Q(s, ·) is the result of a fresh search, which follows from the train state's key."""

    simulations: Size = 32
    depth: Size = 16
    ucb: NonNegative = 0.75
    max_backup_visits: NonNegative = 5.0

    def check_env(self, env: Env) -> None:
        super().check_env(env)
        if self.simulations < env.spec.num_actions:
            raise InputError(
                f"simulations={self.simulations} cannot try all {env.spec.num_actions} actions"
            )

    @property
    def remembers(self) -> bool:
        return False

    def initial_memory(self, state: Any, count: int) -> jax.Array:
        """The episode's decisions so far, which give each its own random numbers."""
        return jnp.zeros(count, jnp.int32)

    def act(self, state: Any, obs: Any, memory: Any, explore: bool = False) -> tuple[Any, Any]:
        if memory is None:
            return self.decide(state, obs, explore), None
        drawn = state.replace(key=jax.random.fold_in(state.key, memory.sum()))
        return self.decide(drawn, obs, explore), memory + 1

    def decide(self, state: Any, obs: Any, explore: bool) -> Any:
        """The distribution that `act` gives."""
        return (self.behaviour if explore else self.policy)(state, obs)

    def simulate(self, state: Any, key: Key, root: Any, action: jax.Array) -> Any:
        """One step from `root`: the next state, the reward, and whether the episode is over."""
        raise NotImplementedError

    @jax.jit
    def plan(self, state: Any, root: Any, key: Key) -> jax.Array:
        """Q `[A]` by a search from one state of the simulator or of the model."""
        simulate = functools.partial(self.simulate, state)
        sizes = state.spec.num_actions, self.simulations, self.depth
        rules = self.gamma, self.ucb, self.max_backup_visits
        return uct.search(simulate, root, fast_key(key), *sizes, *rules)

    def plan_each(self, state: Any, roots: Any, batch: tuple[int, ...]) -> jax.Array:
        """Q `[*batch, A]`. Searches take turns, as `vmap` would copy their trees at every step."""

        def plan(search: tuple[Any, Key]) -> jax.Array:
            root, key = search
            return self.plan(state, root, jax.random.fold_in(key, uct.fingerprint(root, 0)[0]))

        flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[len(batch) :]), roots)
        keys = jax.vmap(jax.random.fold_in, (None, 0))(state.key, jnp.arange(math.prod(batch)))
        return jax.lax.map(plan, (flat, keys)).reshape(*batch, -1)


class Revealed(NamedTuple):
    """An observation with the environment's state behind it."""

    obs: Any
    env_state: Any


class _Revealing(Env):
    inner: Env

    @property
    def spec(self) -> Spec:
        return self.inner.spec

    def reset(self, key: Key) -> tuple[Any, Any]:
        obs, state = self.inner.reset(key)
        return Revealed(obs, state), state

    def step(self, key: Key, state: Any, action: jax.Array) -> Step:
        step = self.inner.step(key, state, action)
        return step._replace(obs=Revealed(step.obs, step.state))  # type: ignore[arg-type]


class MCTS(_TreeSearch, name="mcts"):
    """UCT through the environment's own simulator (Kocsis and Szepesvári 2006). It learns nothing.

    A decision takes the best Q after `simulations` simulations of at most `depth` steps. They
    share the root's actions equally, and below it choose by Q + ucb · (range of returns) ·
    √(ln N / n). A node's value moves from its mean Q to its best, half way at `max_backup_visits`.

    A search starts from the environment's state. `policy` and `value` therefore need a
    `FiniteMDP` whose observation is its state; elsewhere use `plan(state, env_state, key)`.
    """

    epsilon: Probability = 0.0

    def setup(self, state: Any, key: Key, env: Env) -> TableState:
        return TableState.extend(state, model=env)

    def simulate(self, state: Any, key: Key, root: Any, action: jax.Array) -> Any:
        step = state.model.step(key, root, action)
        return step.state, step.reward, step.terminated | step.truncated

    def q_values(self, state: Any, obs: Any) -> jax.Array:
        if not _shows_its_state(state.model):
            raise InputError(
                f"an observation of {state.model.name} is not enough to simulate from; "
                "use algo.plan(state, env_state, key)"
            )
        return self.plan_each(state, Position(obs, jnp.zeros_like(obs)), obs.shape)

    def view(self, env: Env) -> Env:
        return _Revealing(env)

    def decide(self, state: Any, obs: Any, explore: bool) -> Any:
        """Takes observations of `view(env)`, or else those that the running environments show."""
        if not isinstance(obs, Revealed) and _shows_its_state(state.model):
            return super().decide(state, obs, explore)
        is_known: Any = True
        if not isinstance(obs, Revealed):
            obs, is_known = _among_running(state.running, obs)
        batch = batch_shape("obs", obs.obs, state.spec.observation)
        q_values = jnp.where(is_known, self.plan_each(state, obs.env_state, batch), jnp.nan)
        return EpsilonGreedy(q_values, explore * value_at(self.epsilon, state.steps))

    def collect(self, state: Any, env: Env) -> tuple[Any, Transition]:
        running = state.running
        running = running.replace(obs=Revealed(running.obs, running.env_state))
        state, batch = super().collect(state.replace(running=running), env)
        running = state.running.replace(obs=state.running.obs.obs)
        return state.replace(running=running), batch.replace(obs=batch.obs.obs)

    def update(self, state: Any, batch: Transition) -> tuple[Any, Metrics]:
        return state, {}


def _shows_its_state(env: Env) -> bool:
    return isinstance(env, FiniteMDP) and env.features is None


def _among_running(running: Any, obs: jax.Array) -> tuple[Revealed, jax.Array]:
    """The running environment that shows each of `obs [N, ...]`, and whether any does."""
    same = (obs[:, None] == running.obs).reshape(len(obs), len(running.obs), -1).all(-1)
    env_state = jax.tree.map(lambda x: x[same.argmax(-1)], running.env_state)
    return Revealed(obs, env_state), same.any(-1, keepdims=True)


class LearnedMCTS(Explorer, _TreeSearch, ModelLearner, name="mcts-learned"):
    """The same search as `mcts`, through a model that is learned by counting.

    An untried action ends a simulation with no reward. With `exploration=Optimistic(...)`, one
    tried fewer than `n_e` times ends it with `r_plus`.
    """

    def setup(self, state: Any, key: Key, env: Env) -> TableState:
        visits = self.no_visits(state, state.spec.num_actions)
        return TableState.extend(state, model=self.empty_model(env), visits=visits)

    def simulate(self, state: Any, key: Key, root: Any, action: jax.Array) -> Any:
        step = state.model.sample(root, action, jax.random.uniform(key, (), jnp.float32))
        reward, unknown = step.reward, state.model.outcomes(root, action).counts.sum() == 0
        if isinstance(self.exploration, Optimistic):
            visits = state.visits[root, action]
            reward = self.exploration(reward, visits)
            unknown |= visits < self.exploration.n_e
        return step.next_obs, reward, step.terminated | unknown

    def q_values(self, state: Any, obs: Any) -> jax.Array:
        return self.plan_each(state, obs, obs.shape)

    def update(self, state: Any, batch: Transition) -> tuple[Any, Metrics]:
        def learn(state: Any, step: Transition) -> tuple[Any, jax.Array]:
            return self.remember(self.visited(state, step), step)

        state, forgotten = in_order(learn, state, batch)
        return state, {"forgotten": forgotten}
