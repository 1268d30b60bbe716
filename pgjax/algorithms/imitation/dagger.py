"""DAgger, which clones an expert on the states that the learner itself reaches."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

import pgjax as pg
from pgjax import experience, networks, ops
from pgjax.types import (
    Deviation,
    ExpertOrPath,
    Key,
    Metrics,
    Obs,
    OptimizerChoice,
    OptionalPositive,
    Params,
    Positive,
    Probability,
    Rate,
    Size,
    Torso,
    Tree,
)


class _Mixture(NamedTuple):
    """The expert's action with probability `share`, and else the learner's."""

    learner: ops.Distribution
    expert_action: jax.Array
    share: jax.Array

    def sample(self, key: Key) -> jax.Array:
        action_key, coin_key = jax.random.split(key)
        own = self.learner.sample(action_key)
        defers = jax.random.uniform(coin_key, (len(own), *[1] * (own.ndim - 1))) < self.share
        return jnp.where(defers, self.expert_action, own)

    def log_prob(self, action: jax.Array) -> None:
        """A point mass mixed with a density has none, and nothing here needs it."""


class DAggerState(pg.TrainState):
    params: Params
    """The entry "actor"."""
    opt_state: optax.OptState
    normalizer: ops.Normalizer
    labelled: experience.Replay
    """The latest steps, with the expert's actions in place of those taken."""


class DAgger(pg.Algorithm[DAggerState], name="dagger"):
    """Dataset aggregation (Ross, Gordon and Bagnell 2011).

    Each round acts with the expert with probability β and else with the learner, has the expert
    label every state visited, and takes `num_updates` steps on −log π(a*|s) over the latest labels.
    The paper refits from scratch and keeps its best round.
    """

    expert: ExpertOrPath = None
    """A function from one observation to an action, an `Expert`, or a saved agent's file."""
    expert_probability: Probability = pg.LinearSchedule(1.0, 0.0, 1000)
    """β, the chance that the expert acts."""
    network: Torso = pg.MLP()
    """The torso of the policy."""
    std: Deviation = "learned"
    """A Gaussian policy's deviation is "learned", "fixed", or a function of the "state"."""
    init_std: Positive = 0.5
    """That deviation at the start, in half-widths of the action's box."""
    learning_rate: Rate = 1e-3
    """The optimiser's step size."""
    optimizer: OptimizerChoice = "adam"
    """A name such as adam or rmsprop; a function of the rate; or an optax optimiser."""
    max_grad_norm: OptionalPositive = None
    """A longer gradient is scaled down to this length."""
    normalize_observations: bool = False
    """Whether to standardise observations by their running statistics."""
    buffer_size: Size = 100_000
    """The most labels that are kept."""
    batch_size: Size = 64
    """Labels in each gradient step."""
    num_updates: Size = 32
    """Gradient steps in each iteration."""
    num_envs: Size = 4
    """Environments that run side by side."""
    num_steps: Size = 32
    """Steps of each environment between two updates."""

    @property
    def collector(self) -> experience.Collector:
        return experience.Rollouts(self.num_envs, self.num_steps)

    def check_env(self, env: pg.Env) -> None:
        super().check_env(env)
        if self.expert is None:
            raise pg.InputError(
                f"{self.name} needs expert: a function, a pgjax.Expert or a saved agent's file"
            )
        if isinstance(self.expert, pg.Expert):
            spaces = [f"{x.spec.observation} to {x.spec.action}" for x in (self.expert.env, env)]
            if spaces[0] != spaces[1]:
                raise pg.InputError("expert maps {}, but the environment needs {}".format(*spaces))

    def actor(self, spec: pg.Spec) -> networks.PolicyNetwork:
        return networks.PolicyNetwork(self.network, spec, self.std, self.init_std)

    def build_optimizer(self) -> ops.Optimizer:
        return ops.Optimizer(self.optimizer, self.learning_rate, self.max_grad_norm)

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> DAggerState:
        if not isinstance(self.expert, pg.Expert):
            shape = jax.eval_shape(self.expert, state.spec.example_observation()).shape
            if shape != (wanted := state.spec.action.shape):
                raise pg.InputError(f"expert gives actions of shape {shape}, not {wanted}")
        params = {"actor": self.actor(state.spec).init(key, training_mode=True)}
        return DAggerState.extend(
            state,
            params=params,
            opt_state=self.build_optimizer().init(params),
            normalizer=ops.Normalizer.empty(state.spec, self.normalize_observations),
            labelled=experience.Replay.for_steps(state.spec, self.buffer_size, self.num_envs),
        )

    @pg.compiled_query
    def policy(self, state: DAggerState, obs: Obs) -> networks.Policy:
        return self.actor(state.spec)(state.params["actor"], state.normalizer.observations(obs))

    def ask(self, state: DAggerState, obs: Obs, memory: Tree) -> tuple[jax.Array, Tree]:
        """The expert's actions at `obs [N, ...]`, and its next memory."""
        if memory is None:
            return state.spec.action.clip(jax.vmap(self.expert)(obs)), None
        action, memory = self.expert.act(obs, memory)
        return state.spec.action.clip(action), memory

    def labels(self, state: DAggerState, batch: pg.Transition) -> jax.Array:
        """The expert's actions `[time, envs, ...]`. A batch without `memory` begins episodes."""
        blank = self.initial_memory(state, batch.reward.shape[1])
        if blank is None:
            return self.ask(state, batch.flatten().obs, None)[0].reshape(batch.action.shape)

        def ask(memory: Tree, now: tuple[Obs, jax.Array]) -> tuple[Tree, jax.Array]:
            action, memory = self.ask(state, now[0], memory)
            return ops.where_rows(~now[1], memory), action

        first = blank if batch.memory is None else jax.tree.map(lambda x: x[0], batch.memory)
        return jax.lax.scan(ask, first, (batch.obs, batch.stops))[1]

    @pg.compiled_update
    def update(self, state: DAggerState, batch: pg.Transition) -> tuple[DAggerState, Metrics]:
        def step(state: DAggerState, key: Key) -> tuple[DAggerState, Metrics]:
            steps = state.labelled.sample(key, self.batch_size).rows
            weight: jax.Array | float = 1.0
            if state.spec.has_mask:  # a barred label ends the run, as a barred action does
                weight = jnp.where(state.spec.permits(steps.obs, steps.action), 1.0, jnp.nan)

            def loss(params: Params) -> jax.Array:
                learner = state.replace(params=networks.in_training(params, key))
                log_prob = self.policy(learner, steps.obs).log_prob(steps.action)
                return -(weight * log_prob).mean()

            value, grads = jax.value_and_grad(loss)(state.params)
            new = self.build_optimizer().apply_gradients(state, grads, loss)
            obs, network = state.normalizer.observations(steps.obs), self.actor(state.spec).network
            actor = network.update_statistics(new.params["actor"], obs, key)
            return new.replace(params=new.params | {"actor": actor}), {"policy_loss": value}

        state, key = state.next_key()
        state = state.replace(
            normalizer=state.normalizer.update_observations(batch.obs, batch.valid),
            labelled=state.labelled.add_steps(batch.replace(action=self.labels(state, batch))),
        )
        return ops.scan_steps(step, state, jax.random.split(key, self.num_updates))

    @property
    def remembers(self) -> bool:
        return False  # the memory is the expert's

    def initial_memory(self, state: DAggerState, count: int) -> Tree:
        return self.expert.initial_memory(count) if isinstance(self.expert, pg.Expert) else None

    def act(
        self, state: DAggerState, obs: Obs, memory: Tree, explore: bool = False
    ) -> tuple[Tree, Tree]:
        if not explore:
            return self.policy(state, obs), memory
        action, memory = self.ask(state, obs, memory)
        share = ops.value_at(self.expert_probability, state.steps)
        return _Mixture(self.policy(state, obs), action, share), memory
