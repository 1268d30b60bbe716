"""Deep Q-learning, with the parts that make up C51, QR-DQN, IQN and Rainbow."""

import jax
import jax.numpy as jnp
import optax

import pgjax as pg
from pgjax import experience, networks, ops
from pgjax.types import (
    DISCRETE,
    Fraction,
    Head,
    Key,
    Metrics,
    NoiseProcess,
    NonNegative,
    Obs,
    OptimizerChoice,
    OptionalPositive,
    OptionalPriorities,
    Params,
    Positive,
    Probability,
    Rate,
    Size,
    Torso,
    ValueLoss,
)


class DQNState(pg.TrainState):
    afresh = ("seen", "since_sync")

    params: Params
    """Q's."""
    target_params: Params
    """Those of the slow copy Q⁻."""
    opt_state: optax.OptState
    normalizer: ops.Normalizer
    replay: experience.Replay
    seen: jax.Array
    """Transitions given to `update`."""
    since_sync: jax.Array
    """Those of them since Q⁻ was last due to move."""


class DQN(pg.RolloutAlgorithm[DQNState], name="dqn"):
    """Deep Q-network (Mnih et al. 2015).

    Once `learning_starts` steps are stored, each iteration takes `num_updates` gradient steps on

        loss(Q(s, a), Σ_{k<m} γ^k r_k + γ^m Q⁻(s′, a*)),  a* = argmax Q(s′, ·),

    over replayed batches. m is `n_step`, or less where the episode or the stored data ends sooner.
    With a distributional `head`, Q is a whole distribution of returns, and the loss is the head's.
    """

    action_spaces = DISCRETE

    network: Torso = pg.MLP(activation="relu")
    """The torso of Q."""
    head: Head = pg.ScalarHead()
    """How Q describes the return: scalar, categorical, hl-gauss, quantile or implicit."""
    dueling: bool = False
    """Whether Q = V + A − mean A (Wang et al. 2016)."""
    double: bool = True
    """Whether a* comes from Q (van Hasselt et al. 2016), and not from Q⁻."""
    loss: ValueLoss = "squared"
    """For a scalar head: squared, huber, or a function `loss(value, target)`."""
    learning_rate: Rate = 1e-3
    """The optimiser's step size."""
    optimizer: OptimizerChoice = "adam"
    """A name such as adam or rmsprop; a function of the rate; or an optax optimiser."""
    max_grad_norm: OptionalPositive = None
    """A longer gradient is scaled down to this length."""
    gamma: Fraction = 0.99
    """The discount γ."""
    epsilon: Probability = pg.LinearSchedule(1.0, 0.05, 20_000)
    """The chance of a random action while learning."""
    weight_noise: OptionalPositive = None
    """σ₀ of learned noise in the dense layers, which explores (Fortunato et al. 2018)."""
    target_update_period: Positive = 500.0
    """Environment steps between two moves of Q⁻."""
    tau: Fraction = 1.0
    """The share of the way to Q that Q⁻ then moves."""
    normalize_observations: bool = False
    """Whether to standardise observations by their running statistics."""
    normalize_rewards: bool = False
    """Whether to divide rewards by the running spread of their discounted sum."""
    priorities: OptionalPriorities = None
    """`Prioritized(...)` replays the steps with large errors more often."""
    noise_process: NoiseProcess = None
    """`StickyNoise(...)` or `ColouredNoise(...)` makes exploration persist over steps."""
    reset_period: OptionalPositive = None
    """Environment steps between two fresh starts of the networks. Replay stays."""
    buffer_size: Size = 50_000
    """The most transitions that replay holds."""
    batch_size: Size = 64
    """Transitions in each gradient step."""
    learning_starts: NonNegative = 1000.0
    """Transitions to store before the first gradient step."""
    num_updates: Size = 1
    """Gradient steps in each iteration."""
    n_step: Size = 1
    """The most rewards that a target sums before it bootstraps."""
    num_envs: Size = 8
    """Environments that run side by side."""
    num_steps: Size = 1
    """Steps of each environment between two updates."""

    def validate(self) -> None:
        super().validate()
        if self.loss != "squared" and not isinstance(self.head, pg.ScalarHead):
            raise pg.InputError("loss is for a scalar head; any other has its own")
        if self.noise_process and isinstance(self.epsilon, float) and not self.epsilon:
            raise pg.InputError("noise_process drives the random actions, so it needs an epsilon")
        experience.check_resets(self.reset_period, self.steps_per_iteration())
        experience.check_buffer(
            self.buffer_size, self.num_envs, num_steps=self.num_steps, n_step=self.n_step
        )

    def q_network(self, spec: pg.Spec) -> networks.QNetwork:
        return networks.QNetwork(self.network, spec, self.dueling, self.head)

    @property
    def collector(self) -> experience.Collector:
        return experience.Rollouts(self.num_envs, self.num_steps, self.noise_process)

    def build_optimizer(self) -> ops.Optimizer:
        return ops.Optimizer(self.optimizer, self.learning_rate, self.max_grad_norm)

    def build_replay(self, spec: pg.Spec) -> experience.Replay:
        return experience.Replay.for_steps(spec, self.buffer_size, self.num_envs)

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> DQNState:
        params = self.q_network(state.spec).init(key, training_mode=True)
        if self.weight_noise is not None:
            params = networks.with_noisy_layers(params, self.weight_noise)
        return DQNState.extend(
            state,
            params=params,
            target_params=params,
            opt_state=self.build_optimizer().init(params),
            normalizer=ops.Normalizer.empty(
                state.spec, self.normalize_observations, self.normalize_rewards, self.num_envs
            ),
            replay=self.build_replay(state.spec).following(self.priorities, state.steps),
            seen=jnp.float32(0),
            since_sync=jnp.float32(0),
        )

    @pg.compiled_query
    def q_values(self, state: DQNState, obs: Obs) -> jax.Array:
        """Q(obs, ·) as `[..., num_actions]`, with −inf for barred actions."""
        return self.q_network(state.spec)(state.params, state.normalizer.observations(obs))

    def estimate(self, state: DQNState, params: Params, obs: Obs, key: Key) -> networks.Estimate:
        """Every action's return under these parameters, with a draw of whatever is random."""
        noise_key, head_key = jax.random.split(key)
        params, obs = networks.perturbed(params, noise_key), state.normalizer.observations(obs)
        return self.q_network(state.spec).estimate(params, obs, head_key)

    @pg.compiled_query
    def return_distribution(self, state: DQNState, obs: Obs) -> ops.Returns:
        """The `values` and `probs` `[..., num_actions, N]` whose means are Q(obs, ·)."""
        obs = state.normalizer.observations(obs)
        return self.q_network(state.spec).estimate(state.params, obs).returns

    def policy(self, state: DQNState, obs: Obs) -> ops.Choice:
        return experience.greedy(self.q_values(state, obs), state.spec)

    def behaviour(self, state: DQNState, obs: Obs) -> ops.Choice:
        epsilon = ops.value_at(self.epsilon, state.steps)
        noisy = state.replace(params=networks.perturbed(state.params, state.spare_key()))
        return experience.greedy(self.q_values(noisy, obs), state.spec, epsilon)

    def value(self, state: DQNState, obs: Obs) -> jax.Array:
        return self.q_values(state, obs).max(-1)

    @pg.compiled_update
    def update(self, state: DQNState, batch: pg.Transition) -> tuple[DQNState, Metrics]:
        state, key = experience.reset_periodically(self, state, self.reset_period).next_key()
        replay = state.replay.following(self.priorities, state.steps_learned)
        state = state.replace(
            normalizer=state.normalizer.update(batch, self.gamma),
            replay=replay.add_steps(batch, self.n_step),
            seen=state.seen + batch.count,
        )
        keys = jax.random.split(key, (self.num_updates, 2))
        ready = state.seen >= jnp.maximum(self.learning_starts, 1)
        state, metrics = ops.step_if(
            ready, lambda state: ops.scan_steps(self.gradient_step, state, keys), state
        )

        since_sync = state.since_sync + batch.count
        share = jnp.where(since_sync >= self.target_update_period, self.tau, 0.0)
        slow = ops.polyak_update(state.target_params, state.params, share)
        return state.replace(
            target_params=slow, since_sync=since_sync % self.target_update_period
        ), metrics

    def gradient_step(self, state: DQNState, keys: Key) -> tuple[DQNState, Metrics]:
        """One optimiser step on a replayed batch."""
        replay_key, key = keys
        drawn = state.replay.sample_steps(replay_key, self.batch_size, self.n_step)
        steps, taken = drawn.rows, state.spec.choices.index(drawn.rows.action)
        dropout_key, now_key, slow_key, choice_key = jax.random.split(key, 4)

        # The target: Σ_{k<m} γ^k r_k + γ^m Q⁻(s′, a*).
        reward, discount = ops.n_step_rewards(
            state.normalizer.rewards(steps.reward), drawn.length, self.gamma
        )
        slow = chooser = self.estimate(state, state.target_params, steps.next_obs, slow_key)
        if self.double:
            chooser = self.estimate(state, state.params, steps.next_obs, choice_key)
        best = jnp.argmax(state.spec.masked(chooser.mean, steps.next_obs), -1)
        target = slow.at(best).returns.backup(reward, steps.terminated, discount)

        def loss(params: Params) -> tuple[jax.Array, networks.Estimate]:
            params = networks.in_training(params, dropout_key)
            q = self.estimate(state, params, steps.obs, now_key).at(taken)
            if isinstance(self.head, pg.ScalarHead):
                return jnp.mean(drawn.weight * ops.value_loss(self.loss, q.mean, target.mean)), q
            return jnp.mean(drawn.weight * q.loss(target)), q

        (value_loss, q), grads = jax.value_and_grad(loss, has_aux=True)(state.params)
        state = self.build_optimizer().apply_gradients(state, grads, lambda x: loss(x)[0])
        obs = state.normalizer.observations(steps.obs)
        network = self.q_network(state.spec).network
        state = state.replace(
            params=network.update_statistics(state.params, obs, dropout_key),
            replay=state.replay.reprioritize(drawn, q.error(target)),
        )
        metrics = {"value_loss": value_loss, "q_value": q.mean.mean()}
        return state, metrics | self.head.metrics(target)


class C51(DQN, name="c51"):
    """DQN with probabilities for evenly spaced returns (Bellemare et al. 2017).

    The loss is the cross-entropy with r + γ Z⁻(s′, a*), projected on those returns.
    """

    head: Head = pg.CategoricalHead()
    double: bool = False


class QRDQN(DQN, name="qr-dqn"):
    """DQN with fixed quantiles θ_i of the return (Dabney et al. 2018).

    The loss is Σ_i mean_j |τ_i − 1(u_ij < 0)| huber(u_ij), with u_ij = r + γ θ⁻_j(s′, a*) − θ_i.
    """

    head: Head = pg.QuantileHead()
    double: bool = False


class IQN(DQN, name="iqn"):
    """QR-DQN's loss at random τ, which the network takes as an input (Dabney et al. 2018)."""

    head: Head = pg.ImplicitHead()
    double: bool = False


class Rainbow(DQN, name="rainbow"):
    """DQN with six additions (Hessel et al. 2018).

    Each is a field: `head`, `double`, `dueling`, `n_step`, `priorities` and `weight_noise`.
    Without the last, set `epsilon`.
    """

    head: Head = pg.CategoricalHead()
    dueling: bool = True
    epsilon: Probability = 0.0
    weight_noise: OptionalPositive = 0.5
    priorities: OptionalPriorities = pg.Prioritized(0.5, pg.LinearSchedule(0.4, 1.0, 100_000))
    n_step: Size = 3
