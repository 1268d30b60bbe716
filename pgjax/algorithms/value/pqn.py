"""Q-learning from parallel environments, with no replay and no target network."""

from typing import Annotated

import jax
import jax.numpy as jnp
import optax

import pgjax as pg
from pgjax import experience, networks, ops
from pgjax.types import (
    DISCRETE,
    Fraction,
    Key,
    Memory,
    Metrics,
    Obs,
    OptimizerChoice,
    OptionalPositive,
    Params,
    Probability,
    Rate,
    Scalar,
    Size,
    Torso,
    Tree,
    ValueLoss,
    one_of,
)

# In blocks of so many observations, a convolution's intermediate values stay in the cache.
_BLOCK = 128


class PQNState(pg.TrainState):
    params: Params
    """Q's."""
    opt_state: optax.OptState
    normalizer: ops.Normalizer


class PQN(pg.RolloutAlgorithm[PQNState], name="pqn"):
    """Parallelised Q-network (Gallici et al. 2025).

    Each rollout is used for `num_epochs` passes of shuffled minibatches, on loss(Q(s, a), G), with
    Peng's Q(λ) targets from the network that acted:

        G_t = r_t + γ [(1 − λ) max Q(s_{t+1}, ·) + λ G_{t+1}]
    """

    action_spaces = DISCRETE

    network: Torso = pg.MLP(activation="relu", layer_norm=True)
    """The torso of Q. Its layer normalisation takes the place of a target network."""
    dueling: bool = False
    """Whether Q = V + A − mean A (Wang et al. 2016)."""
    loss: ValueLoss = "squared"
    """squared, huber, or a function `loss(value, target)`."""
    learning_rate: Rate = 1e-3
    """The optimiser's step size."""
    optimizer: OptimizerChoice = "radam"
    """A name such as adam or rmsprop; a function of the rate; or an optax optimiser."""
    max_grad_norm: OptionalPositive = 10.0
    """A longer gradient is scaled down to this length."""
    gamma: Fraction = 0.99
    """The discount γ."""
    q_lambda: Fraction = 0.65
    """λ; 0 gives one-step targets."""
    epsilon: Probability = pg.LinearSchedule(1.0, 0.05, 20_000)
    """The chance of a random action while learning."""
    normalize_observations: bool = False
    """Whether to standardise observations by their running statistics."""
    normalize_rewards: bool = False
    """Whether to divide rewards by the running spread of their discounted sum."""
    num_envs: Size = 16
    """Environments that run side by side."""
    num_steps: Size = 16
    """Steps of each environment between two updates."""
    num_epochs: Size = 2
    """Passes over each rollout."""
    num_minibatches: Size = 4
    """Gradient steps in each pass."""

    def validate(self) -> None:
        super().validate()
        experience.check_minibatches(
            self.num_steps, self.num_envs, self.num_minibatches, self.remembers
        )

    @property
    def torso(self) -> Torso:
        return self.network

    def q_network(self, spec: pg.Spec) -> networks.QNetwork:
        return networks.QNetwork(self.torso, spec, self.dueling)

    def build_optimizer(self) -> ops.Optimizer:
        return ops.Optimizer(self.optimizer, self.learning_rate, self.max_grad_norm)

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> PQNState:
        params = self.q_network(state.spec).init(key, training_mode=True)
        normalizer = ops.Normalizer.empty(
            state.spec, self.normalize_observations, self.normalize_rewards, self.num_envs
        )
        opt_state = self.build_optimizer().init(params)
        return PQNState.extend(state, params=params, opt_state=opt_state, normalizer=normalizer)

    @pg.compiled_query
    def recall(self, state: PQNState, obs: Obs, memory: Memory = None) -> tuple[jax.Array, Tree]:
        """`q_values`, and the memory for the next call. None starts afresh."""
        network, obs = self.q_network(state.spec), state.normalizer.observations(obs)
        if not self.remembers:
            return network(state.params, obs), None
        return network.recall(state.params, obs, memory)

    def q_values(self, state: PQNState, obs: Obs, memory: Memory = None) -> jax.Array:
        """Q(obs, ·) as `[..., num_actions]`, with −inf for barred actions."""
        return self.recall(state, obs, memory)[0]

    def policy(
        self, state: PQNState, obs: Obs, memory: Memory = None, epsilon: Scalar = 0.0
    ) -> Tree:
        """The greedy policy. A recurrent one has a `.memory` for the next call."""
        q_values, later = self.recall(state, obs, memory)
        policy = experience.greedy(q_values, state.spec, epsilon)
        return policy if later is None else ops.WithMemory(policy, later)

    def behaviour(self, state: PQNState, obs: Obs, memory: Memory = None) -> Tree:
        return self.policy(state, obs, memory, ops.value_at(self.epsilon, state.steps))

    def value(self, state: PQNState, obs: Obs, memory: Memory = None) -> jax.Array:
        return self.q_values(state, obs, memory).max(-1)

    def targets(self, state: PQNState, batch: pg.Transition) -> jax.Array:
        """G `[time, envs]`."""
        if self.remembers:
            next_value = experience.values_along(self, state, batch)[1]
        else:
            length, envs = batch.reward.shape
            rows = max(n for n in range(1, max(1, _BLOCK // envs) + 1) if length % n == 0)
            blocks = jax.tree.map(lambda x: x.reshape(-1, rows, *x.shape[1:]), batch.obs)
            value = jax.lax.map(lambda obs: self.value(state, obs), blocks).reshape(length, envs)
            next_value = experience.next_values(lambda obs: self.value(state, obs), batch, value)
        reward = state.normalizer.update(batch, self.gamma).rewards(batch.reward)
        ends = batch.terminated, batch.cut
        return ops.lambda_returns(reward, next_value, *ends, self.gamma, self.q_lambda, hold=False)

    @pg.compiled_update
    def update(self, state: PQNState, batch: pg.Transition) -> tuple[PQNState, Metrics]:
        def step(state: PQNState, steps: pg.Transition, key: Key) -> tuple[PQNState, Metrics]:
            taken, weights = state.spec.choices.index(steps.action), ops.mean_weights(steps.valid)
            memory = networks.Unrolled(steps.memory[0], steps.stops) if self.remembers else None

            def loss(params: Params) -> tuple[jax.Array, jax.Array]:
                learner = state.replace(params=networks.in_training(params, key))
                q = ops.select(self.q_values(learner, steps.obs, memory), taken)
                return jnp.mean(weights * ops.value_loss(self.loss, q, steps.extras["target"])), q

            (value_loss, q), grads = jax.value_and_grad(loss, has_aux=True)(state.params)
            new = self.build_optimizer().apply_gradients(state, grads, lambda x: loss(x)[0])
            obs, network = (
                state.normalizer.observations(steps.obs),
                self.q_network(state.spec).network,
            )
            new = new.replace(params=network.update_statistics(new.params, obs, key, steps.valid))
            return new, {"value_loss": value_loss, "q_value": jnp.mean(weights * q)}

        batch = experience.completed(self, state, batch) if self.remembers else batch
        batch = batch.replace(extras=batch.extras | {"target": self.targets(state, batch)})
        state, metrics = experience.scan_minibatches(
            step, state, batch, self.num_epochs, self.num_minibatches, self.remembers
        )
        return state.replace(normalizer=state.normalizer.update(batch, self.gamma)), metrics

    @property
    def remembers(self) -> bool:
        return isinstance(self.torso, networks.Cell)

    def initial_memory(self, state: PQNState, count: int) -> jax.Array | None:
        size = self.q_network(state.spec).network.memory_size
        return jnp.zeros((count, size), jnp.float32) if size else None

    def act(
        self, state: PQNState, obs: Obs, memory: Tree, explore: bool = False
    ) -> tuple[Tree, Tree]:
        if memory is None:
            return super().act(state, obs, memory, explore)
        policy = (self.behaviour if explore else self.policy)(state, obs, memory)
        return policy, policy.memory


class RecurrentPQN(PQN, name="recurrent-pqn"):
    """PQN with a recurrent cell after its torso.

    A minibatch holds whole rollouts, replayed from the memory that they began with, so gradients
    reach back at most `num_steps` steps.
    """

    network: Torso = pg.MLP((64,), "relu", layer_norm=True)
    cell: Annotated[str, one_of("gru", "lstm")] = "gru"
    """The kind of cell, gru or lstm."""
    memory_size: Size = 32
    """The units in the cell."""

    def validate(self) -> None:
        super().validate()
        if isinstance(self.network, networks.Cell):
            raise pg.InputError("recurrent-pqn adds its own cell; set cell=, or give yours to pqn")

    @property
    def torso(self) -> Torso:
        return (pg.GRU if self.cell == "gru" else pg.LSTM)(self.memory_size, self.network)
