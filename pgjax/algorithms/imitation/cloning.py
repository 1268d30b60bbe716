"""Behaviour cloning, and DAgger, which clones on the states that the learner itself reaches."""

import functools
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from pgjax.algorithms.collecting import RolloutAlgorithm
from pgjax.algorithms.imitation.expert import Expert, ExpertOrPath
from pgjax.algorithms.neural import PolicyLearner
from pgjax.core.checks import Size
from pgjax.core.env import Env
from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.schedules import LinearSchedule, Probability, Rate, value_at
from pgjax.core.spec import batch_shape
from pgjax.core.state import Metrics, TrainState
from pgjax.core.transition import Transition, check_members, flattened, where_rows
from pgjax.experience.demonstrations import DemonstrationsOrPath
from pgjax.experience.replay import Replay
from pgjax.ops.normalize import mean_weights


class Labelled(NamedTuple):
    """Observations `[B, ...]` and the expert's actions."""

    obs: Any
    action: Any
    valid: Any = None


def require(algo: Any, field: str, what: str) -> Any:
    """The value of a field that has no useful default."""
    if getattr(algo, field) is None:
        raise InputError(f"{algo.name} needs {field}: {what}")
    return getattr(algo, field)


def check_demonstrations(algo: Any, env: Env) -> None:
    """Raise `InputError` unless the algorithm has demonstrations that fit the environment."""
    require(algo, "demonstrations", "a pgjax.Demonstrations or an .npz file").check_fit(env.spec)


class _Cloner(PolicyLearner):
    """Minimises −log π(a*|s) for the expert's actions a*."""

    # Not fields, as no reward is used.
    gamma: ClassVar[float] = 1.0  # type: ignore[misc]
    normalize_rewards: ClassVar[bool] = False  # type: ignore[misc]
    learning_rate: Rate = 1e-3
    batch_size: Size = 64

    def setup(self, state: Any, key: Key, env: Env) -> Any:
        return self.with_params(state, {"actor": self.actor(state.spec).init(key)})

    def gradient_step(self, state: Any, batch: Labelled) -> tuple[Any, Metrics]:
        """One optimiser step on labelled observations."""

        def loss(params: Any) -> jax.Array:
            policy = self.actor(state.spec)(params["actor"], self.normalized(state, batch.obs))
            return -jnp.mean(mean_weights(batch.valid) * policy.log_prob(batch.action))

        value, grads = jax.value_and_grad(loss)(state.params)
        return self.descend(state, grads, loss), {"policy_loss": value}


class BehaviourCloning(_Cloner, name="bc"):
    """Maximum likelihood of the demonstrated actions (Pomerleau 1991).

        θ ← θ + α · mean of ∇log π(a*|s) over a batch of demonstrated steps

    It never acts while it learns, so each gradient step counts as one step of the budget.
    """

    num_envs: ClassVar[int] = 1  # type: ignore[misc]
    demonstrations: DemonstrationsOrPath = None

    def check_env(self, env: Env) -> None:
        super().check_env(env)
        check_demonstrations(self, env)

    def setup(self, state: Any, key: Key, env: Env) -> Any:
        state = super().setup(state, key, env)
        if state.obs_moments is None:
            return state
        obs = jnp.asarray(self.demonstrations.obs, jnp.float32)
        return state.replace(obs_moments=state.obs_moments.update(obs))

    def collect(self, state: Any, env: Env) -> tuple[Any, Labelled]:
        state, key = state.next_key()
        batch = Labelled(*self.demonstrations.sample(key, self.batch_size, state.spec))
        return state.replace(steps=state.steps + 1), batch

    def steps_per_iteration(self) -> int:
        return 1

    def check_batch(self, state: Any, batch: Any) -> Labelled:
        """Anything with `obs` and `action` will do."""
        spaces = state.spec.observation, state.spec.action
        obs, action = (
            jnp.asarray(x, s.dtype) for x, s in zip((batch.obs, batch.action), spaces, strict=True)
        )
        expected = batch_shape("batch.obs", obs, spaces[0]) + spaces[1].shape
        if action.shape != expected:
            raise InputError(f"batch.action has shape {action.shape}, but {expected} is expected")
        if (valid := getattr(batch, "valid", None)) is None:
            return Labelled(obs, action)
        valid = jnp.asarray(valid, bool)
        return where_rows(valid, Labelled(obs, action, valid))

    def check_values(self, state: Any, batch: Any) -> None:
        valid = getattr(batch, "valid", None)
        for name, space in (("obs", state.spec.observation), ("action", state.spec.action)):
            counted = True if valid is None else valid
            check_members(f"batch.{name}", getattr(batch, name), space, counted)

    def update(self, state: Any, batch: Labelled) -> tuple[Any, Metrics]:
        return self.gradient_step(state, batch)


class _Mixture(NamedTuple):
    """The expert's action with probability `share`, and else the learner's."""

    learner: Any
    expert_action: jax.Array
    share: jax.Array

    def sample(self, key: Key) -> jax.Array:
        action_key, coin_key = jax.random.split(key)
        own = self.learner.sample(action_key)
        defers = jax.random.uniform(coin_key, (len(own), *[1] * (own.ndim - 1))) < self.share
        return jnp.where(defers, self.expert_action, own)

    def log_prob(self, action: jax.Array) -> None:
        """A point mass mixed with a density has none, and nothing here needs it."""


@functools.lru_cache(maxsize=64)
def _action_shape(expert: Any, obs: jax.ShapeDtypeStruct) -> tuple[int, ...]:
    return jax.eval_shape(expert, obs).shape


class DAggerState(TrainState):
    labelled: Any = None


class DAgger(_Cloner, RolloutAlgorithm, name="dagger"):
    """Dataset aggregation (Ross, Gordon and Bagnell 2011).

    Each round acts with the expert with probability β = `expert_probability` and else with the
    learner, has the expert label every state visited, and takes `num_updates` cloning steps on the
    latest `buffer_size` labels. The paper refits from scratch and keeps its best round.
    """

    expert: ExpertOrPath = None
    expert_probability: Probability = LinearSchedule(1.0, 0.0, 1000)
    buffer_size: Size = 100_000
    num_updates: Size = 32
    num_envs: Size = 4
    num_steps: Size = 32

    def check_env(self, env: Env) -> None:
        super().check_env(env)
        expert = require(self, "expert", "a function, a pgjax.Expert or a saved agent's file")
        obs = jax.ShapeDtypeStruct(env.spec.observation.shape, env.spec.observation.dtype)
        if isinstance(expert, Expert):
            spaces = [f"{x.spec.observation} to {x.spec.action}" for x in (expert.env, env)]
            if spaces[0] != spaces[1]:
                raise InputError("expert maps {}, but the environment needs {}".format(*spaces))
        elif (shape := _action_shape(expert, obs)) != env.spec.action.shape:
            raise InputError(f"expert gives actions of shape {shape}, not {env.spec.action.shape}")

    def setup(self, state: Any, key: Key, env: Env) -> DAggerState:
        labelled = Replay.empty(state.spec, self.buffer_size)
        return DAggerState.extend(super().setup(state, key, env), labelled=labelled)

    @property
    def remembers(self) -> bool:
        return False  # the memory is the expert's

    def initial_memory(self, state: Any, count: int) -> Any:
        return self.expert.initial_memory(count) if isinstance(self.expert, Expert) else None

    def _ask(self, state: Any, obs: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        if memory is None:
            return state.spec.action.clip(jax.vmap(self.expert)(obs)), None
        action, memory = self.expert.act(obs, memory)
        return state.spec.action.clip(action), memory

    def act(self, state: Any, obs: Any, memory: Any, explore: bool = False) -> tuple[Any, Any]:
        if not explore:
            return self.policy(state, obs), memory
        action, memory = self._ask(state, obs, memory)
        share = value_at(self.expert_probability, state.steps)
        return _Mixture(self.policy(state, obs), action, share), memory

    def _labels(self, state: Any, batch: Transition) -> jax.Array:
        """The expert's actions `[time · envs, ...]`. A batch without `memory` begins episodes."""
        blank = self.initial_memory(state, batch.reward.shape[1])
        if blank is None:
            return self._ask(state, batch.flatten().obs, None)[0]

        def ask(memory: Any, now: tuple[jax.Array, jax.Array]) -> tuple[Any, jax.Array]:
            action, memory = self._ask(state, now[0], memory)
            return where_rows(~now[1], memory), action

        first = blank if batch.memory is None else jax.tree.map(lambda x: x[0], batch.memory)
        return flattened(jax.lax.scan(ask, first, (batch.obs, batch.terminated | batch.cut))[1])

    def update(self, state: DAggerState, batch: Transition) -> tuple[DAggerState, Metrics]:
        state, key = self.observe(state, batch).next_key()
        labelled = state.labelled.add(batch.flatten().replace(action=self._labels(state, batch)))

        def learn(state: DAggerState, key: Key) -> tuple[DAggerState, Metrics]:
            drawn = labelled.sample(key, self.batch_size)
            return self.gradient_step(state, Labelled(drawn.obs, drawn.action))

        keys = jax.random.split(key, self.num_updates)
        state, metrics = jax.lax.scan(learn, state.replace(labelled=None), keys)
        return state.replace(labelled=labelled), jax.tree.map(jnp.mean, metrics)
