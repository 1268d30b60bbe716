"""Generative adversarial imitation."""

from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp

from pgjax.algorithms.base import Algorithm
from pgjax.algorithms.collecting import RolloutAlgorithm
from pgjax.algorithms.imitation.cloning import check_demonstrations
from pgjax.algorithms.neural import GradientLearner
from pgjax.algorithms.registry import algorithm
from pgjax.algorithms.wrappers import WrappedState, Wrapper
from pgjax.core import checks
from pgjax.core.checks import Size
from pgjax.core.env import Env
from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.schedules import Rate
from pgjax.core.spec import Box, Discrete, Space, Spec
from pgjax.core.state import Metrics
from pgjax.core.transition import Transition
from pgjax.experience.demonstrations import DemonstrationsOrPath
from pgjax.networks.heads import Network

# Functions of the logit of D, the discriminator's belief that a step is the expert's.
_REWARDS = {
    "positive": jax.nn.softplus,  # −log(1 − D)
    "negative": jax.nn.log_sigmoid,  # log D
    "logit": lambda logit: logit,
}


def _check_learner(name: str, value: Any) -> Algorithm:
    value = algorithm(value) if isinstance(value, str) else value
    if not isinstance(value, RolloutAlgorithm) or value.steps_per_iteration() is None:
        raise InputError(f"{name} must be an algorithm that collects rollouts, such as ppo")
    return value


def _width(space: Space) -> int:
    return space.n if isinstance(space, Discrete) else space.size


class GAIL(Wrapper, GradientLearner, name="gail"):
    """Generative adversarial imitation learning (Ho and Ermon 2016).

    A discriminator D(s, a) takes `num_updates` steps on −log D(expert) − log(1 − D(learner)), and
    `learner` then learns from its rollout with the reward −log(1 − D) in place of the task's. That
    "positive" reward favours long episodes; "negative", log D, favours short ones; "logit" is their
    sum. The other fields are the discriminator's, and the policy's are `learner.FIELD`.
    """

    # Not fields: the learner has its own.
    gamma: ClassVar[float] = 1.0  # type: ignore[misc]
    num_envs: ClassVar[int] = 1  # type: ignore[misc]
    normalize_rewards: ClassVar[bool] = False  # type: ignore[misc]
    demonstrations: DemonstrationsOrPath = None
    learner: Annotated[Any, _check_learner] = "ppo"
    reward: Annotated[str, checks.one_of(*_REWARDS)] = "positive"
    learning_rate: Rate = 1e-3
    batch_size: Size = 128
    num_updates: Size = 2

    @property
    def wrapped(self) -> Algorithm:
        return self.learner

    def check_env(self, env: Env) -> None:
        super().check_env(env)
        check_demonstrations(self, env)

    def _discriminator(self, spec: Spec) -> Network:
        return Network(self.network, Box((_width(spec.observation) + _width(spec.action),)), 1)

    def logits(self, state: Any, obs: jax.Array, action: jax.Array) -> jax.Array:
        """log D − log(1 − D) for `[B]` steps."""
        spec = state.spec
        # Demonstrated actions are legal, so an unclipped one would give the learner away.
        seen, taken = self.normalized(state, obs), spec.action.clip(action)
        parts = spec.observation.encode(seen), spec.action.encode(taken)
        inputs = jnp.concatenate([part.reshape(len(obs), -1) for part in parts], -1)
        return self._discriminator(spec)(state.params, inputs)[:, 0]

    def setup(self, state: Any, key: Key, env: Env) -> WrappedState:
        own_key, learner_key = jax.random.split(key)
        state = self.with_params(state, self._discriminator(state.spec).init(own_key))
        return WrappedState.extend(state, inner=self.learner.init(learner_key, env))

    def collect(self, state: WrappedState, env: Env) -> tuple[WrappedState, Transition]:
        learner, batch = self.learner.collect(state.inner, env)
        return state.replace(inner=learner, steps=learner.steps, finished=learner.finished), batch

    def update(self, state: WrappedState, batch: Transition) -> tuple[WrappedState, Metrics]:
        state, key = self.observe(state, batch).next_key()
        steps, learner = batch.flatten(), state.inner

        def discriminate(state: WrappedState, key: Key) -> tuple[WrappedState, jax.Array]:
            expert_key, own_key = jax.random.split(key)
            shown = self.demonstrations.sample(expert_key, self.batch_size, state.spec)
            rows = jax.random.randint(own_key, (self.batch_size,), 0, len(steps.reward))

            def loss(params: Any) -> jax.Array:
                judge = state.replace(params=params)
                own = self.logits(judge, steps.obs[rows], steps.action[rows])
                return jnp.mean(jax.nn.softplus(-self.logits(judge, *shown)) + jax.nn.softplus(own))

            value, grads = jax.value_and_grad(loss)(state.params)
            return self.descend(state, grads), value

        keys = jax.random.split(key, self.num_updates)
        state, losses = jax.lax.scan(discriminate, state.replace(inner=None), keys)
        reward = _REWARDS[self.reward](self.logits(state, steps.obs, steps.action))
        batch = batch.replace(reward=reward.reshape(batch.reward.shape))
        learner, metrics = self.learner.update(learner, batch)
        own = {"discriminator_loss": losses.mean(), "imitation_reward": reward.mean()}
        return state.replace(inner=learner), metrics | own

    def steps_per_iteration(self) -> int:
        return self.learner.steps_per_iteration()
