"""Adversarial inverse reinforcement learning."""

from typing import Annotated

import jax
import jax.numpy as jnp
import optax
from jax.scipy.special import log_ndtr

import pgjax as pg
from pgjax import experience, networks, ops
from pgjax.types import (
    DemonstrationsOrPath,
    Key,
    Metrics,
    OptimizerChoice,
    OptionalPositive,
    Params,
    Rate,
    Size,
    Torso,
)

# A greedy policy gives some actions no chance at all.
_LEAST_LOG_PROB = -50.0


class AIRLState(pg.WrappedState):
    params: Params
    """The discriminator's: as `networks.RewardNetwork` lays them out."""
    opt_state: optax.OptState
    normalizer: ops.Normalizer


class AIRL(pg.Wrapper[AIRLState], name="airl"):
    """Adversarial inverse RL (Fu et al. 2018): a reward that outlasts a change of the dynamics.

        D = exp f / (exp f + π(a|s)),   f = g(s) + γ h(s′) − h(s)

    D takes `num_updates` steps on −log D(expert) − log(1 − D(learner)), and `learner` then learns
    from its rollout with the reward f − log π. A replay learner gets f, computed when a step is
    drawn, and keeps its own way of exploring. h takes up what depends on the dynamics, which
    leaves the reward in g.

    A termination leads to an absorbing state (Kostrikov et al. 2019). A learned e(s, a) stands for
    γ h there. D judges one step in that state by the logit u(s, a), which is then earned for ever.
    So each ending is sought or avoided as the expert does it, whatever the sign of g.
    """

    demonstrations: DemonstrationsOrPath = None
    """The expert's steps, with `next_obs` and `terminated`, or the path of their `.npz` file."""
    learner: Annotated[pg.RolloutAlgorithm, pg.check_learner] = pg.PPO(
        num_envs=8, num_steps=64, learning_rate=1e-3, entropy_coef=0.0
    )
    """The algorithm that learns the policy, and whose γ is used. Its fields are `learner.FIELD`."""
    uses_action: bool = False
    """Whether g takes the action too. It can then absorb h, and may not suit other dynamics."""
    network: Torso = pg.MLP((32, 32))
    """The torso of g, of h, and of e and u. It takes its inputs as one vector."""
    learning_rate: Rate = 3e-3
    """The discriminator's step size."""
    optimizer: OptimizerChoice = "adam"
    """A name such as adam or rmsprop; a function of the rate; or an optax optimiser."""
    max_grad_norm: OptionalPositive = None
    """A longer gradient is scaled down to this length."""
    normalize_observations: bool = False
    """Whether the discriminator standardises observations by the learner's."""
    batch_size: Size = 128
    """The expert's steps, and the learner's, in each step of the discriminator."""
    num_updates: Size = 4
    """The discriminator's steps in each iteration."""

    def validate(self) -> None:
        if self.learner.remembers:
            raise pg.InputError(
                f"learner: {self.name} asks for π(a|s) at single steps of the expert, which "
                f"{self.learner.name} cannot give, as it has a memory"
            )

    @property
    def wrapped(self) -> pg.Algorithm:
        return self.learner

    def check_env(self, env: pg.Env) -> None:
        super().check_env(env)
        experience.check_demonstrations(self.name, self.demonstrations, env.spec)
        for name in "next_obs", "terminated":
            if getattr(self.demonstrations, name) is None:
                raise pg.InputError(f"demonstrations: {self.name} also needs the array {name}")

    def reward_network(self, state: AIRLState) -> networks.RewardNetwork:
        return networks.RewardNetwork(
            self.network, state.spec, state.normalizer, self.learner.gamma, self.uses_action
        )

    def learned_env(self, state: AIRLState, env: pg.Env) -> pg.LearnedReward:
        """`env` with the learned reward, without h. It needs the same spaces, and nothing else."""
        return pg.LearnedReward.of(self.reward_network(state), state.params, env)

    def log_prob(self, state: AIRLState, steps: pg.Transition) -> jax.Array:
        """log π(a|s) of `[B]` steps, for the action as the environment takes it."""
        policy, space = self.learner.behaviour(state.inner, steps.obs), state.spec.action
        action = space.clip(steps.action)
        if isinstance(policy, pg.Gaussian) and isinstance(space, pg.Box):
            # A bound gets all the mass beyond it. Otherwise −log π would pay for straying there.
            (low, high), z = space.bounds, (action - policy.mean) / policy.std
            each = policy.replace(event_dims=0).log_prob(action)
            each = jnp.where(action <= low, log_ndtr(z), each)
            each = jnp.where(action >= high, log_ndtr(-z), each)
            return jnp.maximum(each.reshape(len(each), -1).sum(-1), _LEAST_LOG_PROB * space.size)
        return jnp.maximum(policy.log_prob(action), _LEAST_LOG_PROB * action[0].size)

    def logits(self, state: AIRLState, steps: pg.Transition) -> tuple[jax.Array, jax.Array]:
        """log D − log(1 − D): f − log π for `[B]` steps, and u for their absorbing states."""
        shaped, absorbed = self.reward_network(state).shaped(state.params, steps)
        return shaped - self.log_prob(state, steps), absorbed

    def rewards(self, state: AIRLState, steps: pg.Transition) -> jax.Array:
        """What the learner gets for `[B]` steps."""
        shaped, absorbed = self.reward_network(state).shaped(state.params, steps)
        horizon = networks.absorbing_horizon(self.learner.gamma, state.spec.max_steps)
        reward = shaped + jnp.where(steps.terminated, horizon * absorbed, 0)
        # −log π is the policy's entropy only on its own fresh steps, and replayed ones are not.
        return (
            reward if experience.has_replay(state.inner) else reward - self.log_prob(state, steps)
        )

    def build_optimizer(self) -> ops.Optimizer:
        return ops.Optimizer(self.optimizer, self.learning_rate, self.max_grad_norm)

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> AIRLState:
        own_key, learner_key = jax.random.split(key)
        state = AIRLState.extend(
            state,
            opt_state=None,
            normalizer=ops.Normalizer.empty(state.spec, self.normalize_observations),
            inner=self.learner.init(learner_key, env),
        )
        params = self.reward_network(state).init(own_key)
        return state.replace(params=params, opt_state=self.build_optimizer().init(params))

    @pg.compiled_collect
    def collect(self, state: AIRLState, env: pg.Env) -> tuple[AIRLState, pg.Transition]:
        learner, batch = self.learner.collect(state.inner, env)
        return state.replace(inner=learner, steps=learner.steps, finished=learner.finished), batch

    def steps_per_iteration(self) -> int | None:
        return self.learner.steps_per_iteration()

    @pg.compiled_update
    def update(self, state: AIRLState, batch: pg.Transition) -> tuple[AIRLState, Metrics]:
        steps, learner, count = batch.flatten(), state.inner, self.batch_size

        def discriminate(state: AIRLState, key: Key) -> tuple[AIRLState, Metrics]:
            expert_key, own_key, dropout_key = jax.random.split(key, 3)
            shown = self.demonstrations.sample_steps(expert_key, count, state.spec)
            own = experience.sample_valid(steps, own_key, count)
            own = own.replace(log_prob=None, time=None, valid=None, extras={})
            # One batch for both, as batch statistics would otherwise tell them apart.
            both = jax.tree.map(lambda *x: jnp.concatenate(x), shown, own)
            sign = jnp.repeat(jnp.array([-1, 1], jnp.float32), count)

            def loss(params: Params) -> jax.Array:
                training = networks.in_training(params, dropout_key)
                logits, absorbed = self.logits(state.replace(params=training, inner=learner), both)
                each = jax.nn.softplus(sign * logits)
                return (each + both.terminated * jax.nn.softplus(sign * absorbed)).sum() / count

            value, grads = jax.value_and_grad(loss)(state.params)
            new = self.build_optimizer().apply_gradients(state, grads, loss)
            params = self.reward_network(new).update_statistics(new.params, both, dropout_key)
            return new.replace(params=params), {"discriminator_loss": value}

        state, key = state.replace(inner=None).next_key()
        state = state.replace(
            normalizer=state.normalizer.update_observations(batch.obs, batch.valid)
        )
        state, metrics = ops.scan_steps(
            discriminate, state, jax.random.split(key, self.num_updates)
        )

        rewards = jax.tree_util.Partial(type(self).rewards, self, state.replace(inner=learner))
        learner, learned = experience.update_relabelled(
            self.learner.update, learner, batch, rewards
        )
        return state.replace(inner=learner), learned | metrics
