"""Deep deterministic policy gradients: TD3, and DDPG before it."""

import jax
import jax.numpy as jnp
import optax

import pgjax as pg
from pgjax import experience, networks, ops
from pgjax.types import (
    CriticsChoice,
    Fraction,
    Key,
    Metrics,
    NoiseProcess,
    NonNegative,
    Obs,
    OptimizerChoice,
    OptionalFraction,
    OptionalNonNegative,
    OptionalPositive,
    OptionalPriorities,
    OptionalRate,
    OptionalTorso,
    Params,
    Rate,
    Size,
    Torso,
    Tree,
)


class TD3State(pg.TrainState):
    afresh = ("seen", "since_actor")

    params: Params
    """The entries "actor" and "critics"."""
    target_params: Params
    """The slow copies of both."""
    opt_state: optax.OptState
    normalizer: ops.Normalizer
    replay: experience.Replay
    seen: jax.Array
    """Transitions given to `update`."""
    since_actor: jax.Array
    """The critics' steps since the actor's last."""


class TD3(pg.RolloutAlgorithm[TD3State], name="td3"):
    """TD3 (Fujimoto et al. 2018), for a deterministic policy μ.

    With Q⁻ and μ⁻ slow copies, each update descends

        ½ (Q_i(s, a) − r − γ min Q⁻(s′, a′))²,  a′ = μ⁻(s′) + clip(σ ξ, −c, c),  ξ ~ N(0, 1).

    Every `policy_delay`-th update also ascends Q₁(s, μ(s)) and moves the copies. All noise is in
    units of half the action's range.
    """

    action_spaces = (pg.Box,)

    network: Torso = pg.MLP(activation="relu")
    """The torso of the policy, and of the critics unless they have their own."""
    critic_network: OptionalTorso = None
    """The critics' torso, if it differs from `network`. It also takes the action."""
    critics: CriticsChoice = pg.Critics(actor="first")
    """Their number, their head, and how their values become one."""
    learning_rate: Rate = 1e-3
    """The optimiser's step size."""
    critic_learning_rate: OptionalRate = None
    """The critics' step size, if it differs from `learning_rate`."""
    optimizer: OptimizerChoice = "adam"
    """A name such as adam or rmsprop; a function of the rate; or an optax optimiser."""
    max_grad_norm: OptionalPositive = None
    """A longer gradient is scaled down to this length."""
    gamma: Fraction = 0.99
    """The discount γ."""
    tau: OptionalFraction = 0.005
    """τ, the share of the way that a slow copy moves. With None there are no copies."""
    exploration_noise: Rate = 0.1
    """The deviation of the Gaussian noise that `collect` adds to μ."""
    target_noise: NonNegative = 0.2
    """σ, the deviation of the noise in the target's action."""
    target_noise_clip: OptionalNonNegative = 0.5
    """c, the most that this noise can be."""
    policy_delay: Size = 2
    """The critics' steps for each step of the actor and of the copies."""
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
    buffer_size: Size = 100_000
    """The most transitions that replay holds."""
    batch_size: Size = 64
    """Transitions in each gradient step."""
    learning_starts: NonNegative = 1000.0
    """Transitions to store, from uniform actions, before the first gradient step."""
    num_updates: Size = 1
    """Gradient steps in each iteration."""
    n_step: Size = 1
    """The most rewards that a target sums before it bootstraps."""
    num_envs: Size = 1
    """Environments that run side by side."""
    num_steps: Size = 1
    """Steps of each environment between two updates."""

    def validate(self) -> None:
        super().validate()
        experience.check_resets(self.reset_period, self.steps_per_iteration())
        experience.check_buffer(
            self.buffer_size, self.num_envs, num_steps=self.num_steps, n_step=self.n_step
        )

    def check_env(self, env: pg.Env) -> None:
        super().check_env(env)
        experience.check_bounded(self.name, env)

    def actor(self, spec: pg.Spec) -> networks.Network:
        """μ, before tanh maps it into the bounds."""
        return networks.Network(self.network, spec.observation, spec.box.size, gain=0.01)

    def critic(self, spec: pg.Spec) -> networks.StateActionNetwork:
        return networks.StateActionNetwork(
            self.critic_network or self.network, spec, self.critics.head
        )

    @property
    def collector(self) -> experience.Collector:
        return experience.Rollouts(self.num_envs, self.num_steps, self.noise_process)

    def build_optimizer(self) -> ops.Optimizer:
        rates = {"critics": self.critic_learning_rate}
        return ops.Optimizer(
            self.optimizer, self.learning_rate, self.max_grad_norm, rates, apart=True
        )

    def build_replay(self, spec: pg.Spec) -> experience.Replay:
        return experience.Replay.for_steps(spec, self.buffer_size, self.num_envs)

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> TD3State:
        spec, (actor_key, critic_key) = state.spec, jax.random.split(key)
        critics = self.critics.init(self.critic(spec), critic_key)
        params = {"actor": self.actor(spec).init(actor_key, training_mode=True), "critics": critics}
        return TD3State.extend(
            state,
            params=params,
            target_params=None if self.tau is None else params,
            opt_state=self.build_optimizer().init(params),
            normalizer=ops.Normalizer.empty(
                spec, self.normalize_observations, self.normalize_rewards, self.num_envs
            ),
            replay=self.build_replay(spec).following(self.priorities, state.steps),
            seen=jnp.float32(0),
            since_actor=jnp.int32(0),
        )

    @pg.compiled_query
    def policy(self, state: TD3State, obs: Obs) -> pg.Deterministic:
        box = state.spec.box
        out = self.actor(state.spec)(state.params["actor"], state.normalizer.observations(obs))
        return pg.Deterministic(box.squash(out.reshape(out.shape[:-1] + box.shape)), len(box.shape))

    def behaviour(self, state: TD3State, obs: Obs) -> ops.UniformOr:
        box, policy = state.spec.box, self.policy(state, obs)
        std = ops.value_at(self.exploration_noise, state.steps) * box.centre_and_radius[1]
        noisy = pg.Gaussian(policy.mode(), jnp.log(std), len(box.shape))
        return ops.UniformOr(state.steps.to_float() < self.learning_starts, noisy, box)

    def critic_values(self, state: TD3State, obs: Obs, action: jax.Array) -> list[jax.Array]:
        """Each critic's Q(obs, action)."""
        ensemble = self.critics.ensemble(self.critic(state.spec))
        obs = state.normalizer.observations(obs)
        return list(ensemble(state.params["critics"], obs, action).mean)

    @pg.compiled_query
    def action_value(self, state: TD3State, obs: Obs, action: jax.Array) -> jax.Array:
        """The least of the critics' values, for one observation and action, or a batch."""
        return jnp.stack(self.critic_values(state, obs, state.spec.box.clip(action))).min(0)

    def value(self, state: TD3State, obs: Obs) -> jax.Array:
        return self.action_value(state, obs, self.policy(state, obs).mode())

    @pg.compiled_update
    def update(self, state: TD3State, batch: pg.Transition) -> tuple[TD3State, Metrics]:
        state, key = experience.reset_periodically(self, state, self.reset_period).next_key()
        replay = state.replay.following(self.priorities, state.steps_learned)
        state = state.replace(
            normalizer=state.normalizer.update(batch, self.gamma),
            replay=replay.add_steps(batch, self.n_step),
            seen=state.seen + batch.count,
        )
        keys = jax.random.split(key, (self.num_updates, 2))
        ready = state.seen >= jnp.maximum(self.learning_starts, 1)
        return ops.step_if(
            ready, lambda state: ops.scan_steps(self.gradient_step, state, keys), state
        )

    def gradient_step(self, state: TD3State, keys: Key) -> tuple[TD3State, Metrics]:
        """One step of the critics on a replayed batch and, when it is due, of the actor."""
        spec, optimizer, critic = state.spec, self.build_optimizer(), self.critic(state.spec)
        drawn = state.replay.sample_steps(keys[0], self.batch_size, self.n_step)
        steps, (noise_key, critic_key, dropout_key, value_key) = (
            drawn.rows,
            jax.random.split(keys[1], 4),
        )
        obs, next_obs = map(state.normalizer.observations, (steps.obs, steps.next_obs))

        # The critics' target: Σ_{k<m} γ^k r_k + γ^m min Q⁻(s′, μ⁻(s′) + noise).
        reward, discount = ops.n_step_rewards(
            state.normalizer.rewards(steps.reward), drawn.length, self.gamma
        )
        later = state.replace(params=state.target_params or state.params)
        next_action = experience.smoothed(
            self.policy(later, steps.next_obs).mode(),
            spec.box,
            noise_key,
            self.target_noise,
            self.target_noise_clip,
        )
        pairs = (obs, spec.box.clip(steps.action)), (next_obs, next_action)

        def critic_loss(part: Params) -> tuple[jax.Array, Tree]:
            slow = state.target_params and state.target_params["critics"]
            q, later, observed = self.critics.along(
                critic, part["critics"], slow, pairs, critic_key
            )
            target = later.backup(reward, steps.terminated, discount)
            return jnp.mean(drawn.weight * q.loss(target).sum(0)), (q, target, observed)

        (value_loss, (q, target, observed)), grads = jax.value_and_grad(critic_loss, has_aux=True)(
            {"critics": state.params["critics"]}
        )
        state = state.replace(
            params=state.params | {"critics": observed},
            replay=state.replay.reprioritize(drawn, q.error(target)[0]),
        )
        state = optimizer.apply_gradients(state, grads, lambda part: critic_loss(part)[0])

        def actor_step(state: TD3State) -> tuple[TD3State, Metrics]:
            def loss(part: Params) -> jax.Array:
                learner = state.replace(params=networks.in_training(part, dropout_key))
                pair = obs, self.policy(learner, steps.obs).mode()
                return -self.critics.for_actor(
                    critic, state.params["critics"], pair, value_key
                ).mean()

            value, grads = jax.value_and_grad(loss)({"actor": state.params["actor"]})
            actor = self.actor(spec).update_statistics(state.params["actor"], obs, dropout_key)
            new = state.replace(params=state.params | {"actor": actor})
            new = optimizer.apply_gradients(new, grads, loss)
            if self.tau is not None:
                slow = ops.polyak_update(new.target_params, new.params, self.tau)
                new = new.replace(target_params=slow)
            return new, {"policy_loss": value}

        since = (state.since_actor + 1) % self.policy_delay
        state, metrics = ops.step_if(since == 0, actor_step, state.replace(since_actor=since))
        metrics |= {"value_loss": value_loss / self.critics.count, "q_value": q.mean[0].mean()}
        return state, metrics | self.critics.head.metrics(target)


class DDPG(TD3, name="ddpg"):
    """TD3 with one critic, no delay and no noise in the target (Lillicrap et al. 2016)."""

    critics: CriticsChoice = pg.Critics(1)
    target_noise: NonNegative = 0.0
    target_noise_clip: OptionalNonNegative = None
    policy_delay: Size = 1
