"""Twin delayed deep deterministic policy gradient."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import pgjax as pg
from pgjax import experience, networks, ops
from pgjax.types import (
    Fraction,
    Key,
    Metrics,
    NonNegative,
    Obs,
    OptimizerChoice,
    OptionalPositive,
    OptionalRate,
    OptionalTorso,
    Params,
    Rate,
    Size,
    Torso,
)


class TD3State(pg.TrainState):
    afresh = ("seen", "since_actor")

    params: Params
    """The entries "actor" and "critics" (a list of two)."""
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
    learning_rate: Rate = 1e-3
    """The optimiser's step size."""
    critic_learning_rate: OptionalRate = None
    """The critics' step size, if it differs from `learning_rate`."""
    optimizer: OptimizerChoice = "adam"
    """adam, radam, rmsprop or sgd; a function of the rate; or an optax optimiser."""
    max_grad_norm: OptionalPositive = None
    """A longer gradient is scaled down to this length."""
    gamma: Fraction = 0.99
    """The discount γ."""
    tau: Fraction = 0.005
    """τ, the share of the way that a slow copy moves."""
    exploration_noise: Rate = 0.1
    """The deviation of the Gaussian noise that `collect` adds to μ."""
    target_noise: NonNegative = 0.2
    """σ, the deviation of the noise in the target's action."""
    target_noise_clip: NonNegative = 0.5
    """c, the most that this noise can be."""
    policy_delay: Size = 2
    """The critics' steps for each step of the actor and of the copies."""
    normalize_observations: bool = False
    """Whether to standardise observations by their running statistics."""
    normalize_rewards: bool = False
    """Whether to divide rewards by the running spread of their discounted sum."""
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
        experience.check_buffer(
            self.buffer_size, self.num_envs, num_steps=self.num_steps, n_step=self.n_step
        )

    def check_env(self, env: pg.Env) -> None:
        super().check_env(env)
        if not np.isfinite(np.stack(env.spec.box.bounds)).all():
            raise pg.InputError(
                f"{self.name} needs bounded actions, but those of {env.name} are not"
            )

    def actor(self, spec: pg.Spec) -> networks.Network:
        """μ, before tanh maps it into the bounds."""
        return networks.Network(self.network, spec.observation, spec.box.size, gain=0.01)

    def critic(self, spec: pg.Spec) -> networks.StateActionNetwork:
        return networks.StateActionNetwork(self.critic_network or self.network, spec)

    def build_optimizer(self) -> ops.Optimizer:
        rates = {"critics": self.critic_learning_rate}
        return ops.Optimizer(
            self.optimizer, self.learning_rate, self.max_grad_norm, rates, apart=True
        )

    def build_replay(self, spec: pg.Spec) -> experience.Replay:
        return experience.Replay.for_steps(spec, self.buffer_size, self.num_envs)

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> TD3State:
        spec, (actor_key, critic_key) = state.spec, jax.random.split(key)
        critics = [
            self.critic(spec).init(x, training_mode=True) for x in jax.random.split(critic_key)
        ]
        params = {"actor": self.actor(spec).init(actor_key, training_mode=True), "critics": critics}
        return TD3State.extend(
            state,
            params=params,
            target_params=params,
            opt_state=self.build_optimizer().init(params),
            normalizer=ops.Normalizer.empty(
                spec, self.normalize_observations, self.normalize_rewards, self.num_envs
            ),
            replay=self.build_replay(spec),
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
        """Q₁ and Q₂."""
        obs = state.normalizer.observations(obs)
        return [self.critic(state.spec)(params, obs, action) for params in state.params["critics"]]

    @pg.compiled_query
    def action_value(self, state: TD3State, obs: Obs, action: jax.Array) -> jax.Array:
        """min(Q₁, Q₂) for one observation and action, or a batch."""
        return jnp.minimum(*self.critic_values(state, obs, state.spec.box.clip(action)))

    def value(self, state: TD3State, obs: Obs) -> jax.Array:
        return self.action_value(state, obs, self.policy(state, obs).mode())

    @pg.compiled_update
    def update(self, state: TD3State, batch: pg.Transition) -> tuple[TD3State, Metrics]:
        state, key = state.next_key()
        state = state.replace(
            normalizer=state.normalizer.update(batch, self.gamma),
            replay=state.replay.add_steps(batch, self.n_step),
            seen=state.seen + batch.count,
        )
        keys = jax.random.split(key, (self.num_updates, 2))
        ready = state.seen >= jnp.maximum(self.learning_starts, 1)
        return ops.step_if(
            ready, lambda state: ops.scan_steps(self.gradient_step, state, keys), state
        )

    def gradient_step(self, state: TD3State, keys: Key) -> tuple[TD3State, Metrics]:
        """One step of the critics on a replayed batch and, when it is due, of the actor."""
        spec, optimizer, key = state.spec, self.build_optimizer(), keys[1]
        drawn = state.replay.sample_steps(keys[0], self.batch_size, self.n_step)
        steps, taken = drawn.rows, spec.box.clip(drawn.rows.action)
        obs = state.normalizer.observations(steps.obs)

        def learner(state: TD3State, part: Params) -> TD3State:
            return state.replace(params=state.params | networks.in_training(part, key))

        # The critics' target: Σ_{k<m} γ^k r_k + γ^m min Q⁻(s′, μ⁻(s′) + noise).
        reward, discount = ops.n_step_rewards(
            state.normalizer.rewards(steps.reward), drawn.length, self.gamma
        )
        slow, limit = state.replace(params=state.target_params), self.target_noise_clip
        action = self.policy(slow, steps.next_obs).mode()
        noise = self.target_noise * jax.random.normal(key, action.shape, action.dtype)
        action += jnp.clip(noise, -limit, limit) * spec.box.centre_and_radius[1]
        next_q = self.action_value(slow, steps.next_obs, action)
        target = ops.td_target(reward, next_q, steps.terminated, discount, hold=False)

        def critic_loss(part: Params) -> tuple[jax.Array, jax.Array]:
            first, second = self.critic_values(learner(state, part), steps.obs, taken)
            losses = ops.squared_loss(first, target) + ops.squared_loss(second, target)
            return jnp.mean(drawn.weight * losses), first

        (value_loss, q), grads = jax.value_and_grad(critic_loss, has_aux=True)(
            {"critics": state.params["critics"]}
        )
        state = optimizer.apply_gradients(state, grads, lambda part: critic_loss(part)[0])
        critics = [
            self.critic(spec).update_statistics(x, obs, taken, key) for x in state.params["critics"]
        ]
        state = state.replace(
            params=state.params | {"critics": critics},
            replay=state.replay.reprioritize(drawn, q - target),
            since_actor=(state.since_actor + 1) % self.policy_delay,
        )

        def actor_step(state: TD3State) -> tuple[TD3State, Metrics]:
            def loss(part: Params) -> jax.Array:
                action = self.policy(learner(state, part), steps.obs).mode()
                return -self.critic_values(state, steps.obs, action)[0].mean()

            value, grads = jax.value_and_grad(loss)({"actor": state.params["actor"]})
            new = optimizer.apply_gradients(state, grads, loss)
            params = new.params | {
                "actor": self.actor(spec).update_statistics(new.params["actor"], obs, key)
            }
            slow = ops.polyak_update(state.target_params, params, self.tau)
            return new.replace(params=params, target_params=slow), {"policy_loss": value}

        state, metrics = ops.step_if(state.since_actor == 0, actor_step, state)
        return state, metrics | {"value_loss": value_loss / 2, "q_value": q.mean()}
