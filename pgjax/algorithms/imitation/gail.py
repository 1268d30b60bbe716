"""Generative adversarial imitation."""

from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp

from pgjax.algorithms.base import Algorithm
from pgjax.algorithms.collecting import RolloutAlgorithm
from pgjax.algorithms.imitation.cloning import check_demonstrations
from pgjax.algorithms.neural import GradientLearner
from pgjax.algorithms.registry import algorithm
from pgjax.algorithms.replaying import ReplayState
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
    `learner` then learns from its rollout with the "positive" reward −log(1 − D) in place of the
    task's. "negative" is log D, and "logit" their sum. A replay learner's rewards are computed
    when they are drawn. The other fields are the discriminator's; the policy's are `learner.FIELD`.

    With `absorbing`, a termination leads to a state that D judges like any other, and whose reward
    is earned for ever (Kostrikov et al. 2019). Without it that state pays 0, so that a positive
    reward favours long episodes and a negative one short ones, whatever the expert does.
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
    absorbing: bool = True

    @property
    def wrapped(self) -> Algorithm:
        return self.learner

    def check_env(self, env: Env) -> None:
        super().check_env(env)
        check_demonstrations(self, env)
        if self.absorbing and self.demonstrations.terminated is None:
            raise InputError(
                f"demonstrations: {self.name} also needs the array terminated, to learn if the "
                "expert seeks endings or avoids them; or set absorbing to false, and choose the "
                "reward 'positive' to avoid them or 'negative' to seek them"
            )

    def _discriminator(self, spec: Spec) -> Network:
        width = _width(spec.observation) + _width(spec.action) + self.absorbing
        return Network(self.network, Box((width,)), 1)

    def logits(self, state: Any, obs: jax.Array, action: jax.Array) -> jax.Array:
        """log D − log(1 − D) for `[B]` steps."""
        spec = state.spec
        # Demonstrated actions are legal, so an unclipped one would give the learner away.
        seen, taken = self.normalized(state, obs), spec.action.clip(action)
        parts = spec.observation.encode(seen), spec.action.encode(taken)
        inputs = jnp.concatenate([part.reshape(len(obs), -1) for part in parts], -1)
        inputs = jnp.pad(inputs, ((0, 0), (0, int(self.absorbing))))
        return self._discriminator(spec)(state.params, inputs)[:, 0]

    def _absorbing_logit(self, state: Any) -> jax.Array:
        """The absorbing state shows zeros, and a 1 in an input of its own."""
        network = self._discriminator(state.spec)
        return network(state.params, jnp.zeros(network.space.shape, jnp.float32).at[-1].set(1))[0]

    def rewards(self, state: Any, steps: Transition) -> jax.Array:
        """The rewards of `[B]` steps. One that terminates also earns the absorbing state's."""
        reward = _REWARDS[self.reward](self.logits(state, steps.obs, steps.action))
        if not self.absorbing:
            return reward
        gamma = self.learner.gamma
        horizon = gamma / jnp.where(gamma < 1, 1 - gamma, 1 / state.spec.max_steps)
        later = horizon * _REWARDS[self.reward](self._absorbing_logit(state))
        return reward + jnp.where(steps.terminated, later, 0)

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
            rows = jax.random.randint(own_key, (self.batch_size,), 0, jnp.maximum(steps.count, 1))
            if steps.valid is not None:
                rows = jnp.nonzero(steps.valid, size=len(steps.valid))[0][rows]

            def loss(params: Any) -> jax.Array:
                judge = state.replace(params=params)
                own = self.logits(judge, steps.obs[rows], steps.action[rows])
                parts = [jax.nn.softplus(x).mean() for x in (-self.logits(judge, *shown), own)]
                if not self.absorbing:
                    return parts[0] + parts[1]
                # Each termination is followed by one step in the absorbing state.
                logit = self._absorbing_logit(judge)
                endings = (
                    jnp.mean(self.demonstrations.terminated, dtype=jnp.float32),
                    steps.terminated.sum(dtype=jnp.float32) / jnp.maximum(steps.count, 1),
                )
                return sum(
                    (part + share * jax.nn.softplus(x)) / (1 + share)
                    for part, share, x in zip(parts, endings, (-logit, logit), strict=True)
                )

            value, grads = jax.value_and_grad(loss)(state.params)
            return self.descend(state, grads, loss), value

        keys = jax.random.split(key, self.num_updates)
        state, losses = jax.lax.scan(discriminate, state.replace(inner=None), keys)
        reward = self.rewards(state, steps)
        batch = batch.replace(reward=reward.reshape(batch.reward.shape))
        if replays := isinstance(learner, ReplayState):
            learner = learner.replace(
                rewards=jax.tree_util.Partial(type(self).rewards, self, state)
            )
        learner, metrics = self.learner.update(learner, batch)
        own = {
            "discriminator_loss": losses.mean(),
            "imitation_reward": reward.mean(where=steps.valid),
        }
        learner = learner.replace(rewards=None) if replays else learner
        return state.replace(inner=learner), metrics | own

    def steps_per_iteration(self) -> int:
        return self.learner.steps_per_iteration()
