"""Generative adversarial imitation."""

from collections.abc import Callable
from typing import Annotated

import jax
import jax.numpy as jnp
import optax

import pgjax as pg
from pgjax import experience, networks, ops
from pgjax.types import (
    DemonstrationsOrPath,
    Key,
    Metrics,
    Obs,
    OptimizerChoice,
    OptionalPositive,
    Params,
    Rate,
    Size,
    Torso,
    one_of,
)

# Functions of the logit of D, the discriminator's belief that a step is the expert's.
_REWARDS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "positive": jax.nn.softplus,  # −log(1 − D)
    "negative": jax.nn.log_sigmoid,  # log D
    "logit": lambda logit: logit,
}


class GAILState(pg.WrappedState):
    params: Params
    """The discriminator's. The learner's state is `inner`."""
    opt_state: optax.OptState
    normalizer: ops.Normalizer


class GAIL(pg.Wrapper[GAILState], name="gail"):
    """Generative adversarial imitation learning (Ho and Ermon 2016).

    A discriminator D(s, a) takes `num_updates` steps on −log D(expert) − log(1 − D(learner)), and
    `learner` then learns from its rollout with D's reward in place of the task's. A replay
    learner's rewards are computed when they are drawn.

    With `absorbing`, a termination leads to a state that D judges like any other, and whose reward
    is earned for ever (Kostrikov et al. 2019). Without it that state pays 0, so that a positive
    reward favours long episodes and a negative one short ones, whatever the expert does.
    """

    demonstrations: DemonstrationsOrPath = None
    """The expert's steps, or the path of their `.npz` file."""
    learner: Annotated[pg.RolloutAlgorithm, pg.check_learner] = pg.PPO()
    """The algorithm that learns the policy. Its fields are `learner.FIELD`."""
    reward: Annotated[str, one_of(*_REWARDS)] = "positive"
    """positive for −log(1 − D), negative for log D, or logit for their sum."""
    absorbing: bool = True
    """Whether a termination leads to an absorbing state."""
    network: Torso = pg.MLP()
    """The discriminator's torso. It takes the observation and the action as one vector."""
    learning_rate: Rate = 1e-3
    """The discriminator's step size."""
    optimizer: OptimizerChoice = "adam"
    """A name such as adam or rmsprop; a function of the rate; or an optax optimiser."""
    max_grad_norm: OptionalPositive = None
    """A longer gradient is scaled down to this length."""
    normalize_observations: bool = False
    """Whether the discriminator standardises observations by the learner's."""
    batch_size: Size = 128
    """The expert's steps, and the learner's, in each step of the discriminator."""
    num_updates: Size = 2
    """The discriminator's steps in each iteration."""

    @property
    def wrapped(self) -> pg.Algorithm:
        return self.learner

    def check_env(self, env: pg.Env) -> None:
        super().check_env(env)
        experience.check_demonstrations(self.name, self.demonstrations, env.spec)
        if self.absorbing and self.demonstrations.terminated is None:
            raise pg.InputError(
                f"demonstrations: {self.name} also needs the array terminated, to learn if the "
                "expert seeks endings or avoids them; or set absorbing to false, and choose the "
                "reward 'positive' to avoid them or 'negative' to seek them"
            )

    def discriminator(self, spec: pg.Spec) -> networks.Network:
        """log D − log(1 − D), from what `inputs` gives."""
        width = networks.vector_size(spec.observation) + spec.action.width + self.absorbing
        return networks.Network(self.network, pg.Box((width,)))

    def inputs(self, state: GAILState, obs: Obs, action: jax.Array) -> jax.Array:
        """A row for each of `[B]` steps and, with `absorbing`, a last one for that state."""
        spec = state.spec
        seen = networks.as_vector(state.normalizer.observations(obs), spec.observation)
        # Demonstrated actions are legal, so an unclipped one would give the learner away.
        rows = jnp.concatenate(
            [seen, networks.as_vector(spec.action.clip(action), spec.action)], -1
        )
        # The absorbing state shows zeros, and a 1 in an input of its own.
        return (
            jax.scipy.linalg.block_diag(rows, jnp.ones((1, 1), rows.dtype))
            if self.absorbing
            else rows
        )

    def rewards(self, state: GAILState, steps: pg.Transition) -> jax.Array:
        """The rewards of `[B]` steps. One that terminates also earns the absorbing state's."""
        logits = self.discriminator(state.spec)(
            state.params, self.inputs(state, steps.obs, steps.action)
        )
        reward, gamma = _REWARDS[self.reward](logits[:, 0]), self.learner.gamma
        if not self.absorbing:
            return reward
        horizon = networks.absorbing_horizon(gamma, state.spec.max_steps)
        return reward[:-1] + jnp.where(steps.terminated, horizon * reward[-1], 0)

    def build_optimizer(self) -> ops.Optimizer:
        return ops.Optimizer(self.optimizer, self.learning_rate, self.max_grad_norm)

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> GAILState:
        own_key, learner_key = jax.random.split(key)
        params = self.discriminator(state.spec).init(own_key, training_mode=True)
        return GAILState.extend(
            state,
            params=params,
            opt_state=self.build_optimizer().init(params),
            normalizer=ops.Normalizer.empty(state.spec, self.normalize_observations),
            inner=self.learner.init(learner_key, env),
        )

    @pg.compiled_collect
    def collect(self, state: GAILState, env: pg.Env) -> tuple[GAILState, pg.Transition]:
        learner, batch = self.learner.collect(state.inner, env)
        return state.replace(inner=learner, steps=learner.steps, finished=learner.finished), batch

    def steps_per_iteration(self) -> int | None:
        return self.learner.steps_per_iteration()

    @pg.compiled_update
    def update(self, state: GAILState, batch: pg.Transition) -> tuple[GAILState, Metrics]:
        steps, learner, network = batch.flatten(), state.inner, self.discriminator(state.spec)

        def discriminate(state: GAILState, key: Key) -> tuple[GAILState, Metrics]:
            expert_key, own_key = jax.random.split(key)
            shown, count = (
                self.demonstrations.sample(expert_key, self.batch_size, state.spec),
                self.batch_size,
            )
            own = experience.sample_valid(steps, own_key, count)
            # One batch for both, as batch statistics would otherwise tell them apart.
            both = jax.tree.map(lambda *x: jnp.concatenate(x), shown[:2], (own.obs, own.action))
            inputs = self.inputs(state, *both)

            def loss(params: Params) -> jax.Array:
                logits = network(networks.in_training(params, key), inputs)[:, 0]
                expert = jax.nn.softplus(-logits[:count]).mean()
                own = jax.nn.softplus(logits[count : 2 * count]).mean()
                if not self.absorbing:
                    return expert + own
                # Each termination is followed by one step in the absorbing state.
                expert_ends = jnp.mean(self.demonstrations.terminated, dtype=jnp.float32)
                own_ends = steps.terminated.sum(dtype=jnp.float32) / jnp.maximum(steps.count, 1)
                expert = (expert + expert_ends * jax.nn.softplus(-logits[-1])) / (1 + expert_ends)
                return expert + (own + own_ends * jax.nn.softplus(logits[-1])) / (1 + own_ends)

            value, grads = jax.value_and_grad(loss)(state.params)
            new = self.build_optimizer().apply_gradients(state, grads, loss)
            params = network.update_statistics(new.params, inputs, key)
            return new.replace(params=params), {"discriminator_loss": value}

        state, key = state.replace(inner=None).next_key()
        state = state.replace(
            normalizer=state.normalizer.update_observations(batch.obs, batch.valid)
        )
        state, metrics = ops.scan_steps(
            discriminate, state, jax.random.split(key, self.num_updates)
        )

        rewards = jax.tree_util.Partial(type(self).rewards, self, state)
        learner, learned = experience.update_relabelled(
            self.learner.update, learner, batch, rewards
        )
        return state.replace(inner=learner), learned | metrics
