"""Maximum a posteriori policy optimisation."""

import dataclasses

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
    NonNegative,
    Obs,
    OptimizerChoice,
    OptionalPositive,
    OptionalRate,
    OptionalTorso,
    Params,
    Positive,
    Rate,
    Size,
    Torso,
    Tree,
)

# A multiplier that has fallen further would take too long to come back.
_LOG_MULTIPLIER_RANGE = (-9.0, 9.0)
_TARGET_SAMPLES = 2


class MPOState(pg.TrainState):
    afresh = ("seen",)

    params: Params
    """The entries "actor", "critics" and "log_multipliers"."""
    target_params: Params
    """The slow copies of "actor" and "critics"."""
    opt_state: optax.OptState
    normalizer: ops.Normalizer
    replay: experience.Replay
    seen: jax.Array
    """Transitions given to `update`."""


class MPO(pg.RolloutAlgorithm[MPOState], name="mpo"):
    """MPO, in the form of Abdolmaleki et al. 2018, "Relative entropy regularized policy iteration".

    With π⁻ and Q⁻ slow copies, each update takes three steps on a replayed batch:

        critic    Q(s, a) → r + γ E Q⁻(s′, a′),  a′ ~ π⁻
        E-step    q(ã) ∝ π⁻(ã|s) exp(Q⁻(s, ã) / η),  with η such that KL(q ‖ π⁻) = ε
        M-step    ascend E_q log π(ã|s) − λ KL(π⁻ ‖ π),  with λ learned to hold that KL at a bound

    Discrete actions are summed over. Continuous ones are sampled from a Gaussian that tanh
    squashes, whose mean and deviation each have an M-step and a bound of their own.
    """

    network: Torso = pg.MLP(activation="relu")
    """The torso of the policy, and of the critics unless they have their own."""
    critic_network: OptionalTorso = None
    """The critics' torso, if it differs from `network`."""
    critics: CriticsChoice = pg.Critics(1)
    """Their number, their head, and how their values become one."""
    learning_rate: Rate = 1e-3
    """The optimiser's step size."""
    critic_learning_rate: OptionalRate = None
    """The critics' step size, if it differs from `learning_rate`."""
    multiplier_learning_rate: Rate = 1e-2
    """The step size of log λ."""
    optimizer: OptimizerChoice = "adam"
    """A name such as adam or rmsprop; a function of the rate; or an optax optimiser."""
    max_grad_norm: OptionalPositive = None
    """A longer gradient is scaled down to this length."""
    gamma: Fraction = 0.99
    """The discount γ."""
    tau: Fraction = 0.02
    """τ, the share of the way that a slow copy moves."""
    improvement_kl: Positive = 0.1
    """ε, how far the E-step moves from π⁻."""
    max_kl: Positive = 0.01
    """The bound on the M-step's KL or, for a Gaussian, on its mean's part for each element."""
    max_std_kl: Positive = 1e-4
    """The bound on the deviation's part, for each element."""
    num_samples: Size = 16
    """Continuous actions that the E-step draws in each state."""
    normalize_observations: bool = False
    """Whether to standardise observations by their running statistics."""
    normalize_rewards: bool = False
    """Whether to divide rewards by the running spread of their discounted sum."""
    buffer_size: Size = 100_000
    """The most transitions that replay holds."""
    batch_size: Size = 64
    """Transitions in each gradient step."""
    learning_starts: NonNegative = 1000.0
    """Transitions to store before the first gradient step."""
    num_updates: Size = 1
    """Gradient steps in each iteration."""
    n_step: Size = 3
    """The most rewards that a target sums before it bootstraps."""
    num_envs: Size = 4
    """Environments that run side by side."""
    num_steps: Size = 1
    """Steps of each environment between two updates."""

    def validate(self) -> None:
        super().validate()
        experience.check_buffer(
            self.buffer_size, self.num_envs, num_steps=self.num_steps, n_step=self.n_step
        )
        if self.critics.actor != "min" or self.num_samples < 2:
            raise pg.InputError("mpo needs two samples or more, and has no use for critics.actor")

    def check_env(self, env: pg.Env) -> None:
        super().check_env(env)
        experience.check_bounded(self.name, env)

    def actor(self, spec: pg.Spec) -> networks.PolicyNetwork:
        """π, before any squashing."""
        if isinstance(spec.action, pg.Box):
            spec = dataclasses.replace(spec, action=pg.Box(spec.action.shape, -1.0, 1.0))
        return networks.PolicyNetwork(self.network, spec, std="state")

    def critic(self, spec: pg.Spec) -> networks.QNetwork | networks.StateActionNetwork:
        return networks.action_critic(self.critic_network or self.network, spec, self.critics.head)

    def build_optimizer(self) -> ops.Optimizer:
        rates = {
            "critics": self.critic_learning_rate,
            "log_multipliers": self.multiplier_learning_rate,
        }
        return ops.Optimizer(
            self.optimizer, self.learning_rate, self.max_grad_norm, rates, apart=True
        )

    def build_replay(self, spec: pg.Spec) -> experience.Replay:
        return experience.Replay.for_steps(spec, self.buffer_size, self.num_envs)

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> MPOState:
        spec, (actor_key, critic_key) = state.spec, jax.random.split(key)
        slow = {
            "actor": self.actor(spec).init(actor_key),
            "critics": self.critics.init(self.critic(spec), critic_key),
        }
        params = slow | {"log_multipliers": jnp.zeros(1 + isinstance(spec.action, pg.Box), "f4")}
        return MPOState.extend(
            state,
            params=params,
            target_params=slow,
            opt_state=self.build_optimizer().init(params),
            normalizer=ops.Normalizer.empty(
                spec, self.normalize_observations, self.normalize_rewards, self.num_envs
            ),
            replay=self.build_replay(spec),
            seen=jnp.float32(0),
        )

    @pg.compiled_query
    def policy(self, state: MPOState, obs: Obs) -> Tree:
        policy = self.actor(state.spec)(state.params["actor"], state.normalizer.observations(obs))
        is_gaussian = isinstance(policy, pg.Gaussian)
        return pg.SquashedGaussian(policy, state.spec.box) if is_gaussian else policy  # type: ignore[arg-type]

    @pg.compiled_query
    def value(self, state: MPOState, obs: Obs) -> jax.Array:
        """The least of the critics' values at the policy's mode."""
        ensemble, action = (
            self.critics.ensemble(self.critic(state.spec)),
            self.policy(state, obs).mode(),
        )
        found = ensemble(state.params["critics"], state.normalizer.observations(obs), action)
        return found.mean.min(0)

    @pg.compiled_update
    def update(self, state: MPOState, batch: pg.Transition) -> tuple[MPOState, Metrics]:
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

    def candidates(
        self, state: MPOState, obs: Obs, count: int, key: Key
    ) -> tuple[jax.Array, jax.Array, ops.Returns]:
        """Actions `[M, B, ...]` before any squashing, their chances `[B, M]` under π⁻, and Q⁻.

        They are all the discrete ones, or `count` samples.
        """
        spec, (action_key, critic_key) = state.spec, jax.random.split(key)
        old: Tree = self.actor(spec)(state.target_params["actor"], obs)
        critics = self.critic(spec), state.target_params["critics"]
        if not isinstance(spec.action, pg.Box):
            every = spec.choices.member(jnp.arange(spec.num_actions))[:, None]
            return every, old.probs, self.critics.for_target(*critics, (obs, None), critic_key)
        drawn = jax.vmap(old.sample)(jax.random.split(action_key, count))
        repeated = jax.tree.map(lambda x: jnp.repeat(x[:, None], count, 1), obs)
        pair = repeated, spec.box.squash(drawn.swapaxes(0, 1))
        chances = jnp.full((self.batch_size, count), 1 / count, jnp.float32)
        return drawn, chances, self.critics.for_target(*critics, pair, critic_key)

    def gradient_step(self, state: MPOState, keys: Key) -> tuple[MPOState, Metrics]:
        """One step of the critics, of the actor and of the multipliers, on a replayed batch."""
        spec, ensemble = state.spec, self.critics.ensemble(self.critic(state.spec))
        drawn = state.replay.sample_steps(keys[0], self.batch_size, self.n_step)
        steps, (slow_key, choice_key, critic_key) = drawn.rows, jax.random.split(keys[1], 3)
        obs, next_obs = map(state.normalizer.observations, (steps.obs, steps.next_obs))
        taken = spec.action.clip(steps.action)

        # The critics' target: Σ_{k<m} γ^k r_k + γ^m E Q⁻(s′, a′).
        reward, discount = ops.n_step_rewards(
            state.normalizer.rewards(steps.reward), drawn.length, self.gamma
        )
        _, chances, later = self.candidates(state, next_obs, _TARGET_SAMPLES, slow_key)
        target = later.averaged(chances).backup(reward, steps.terminated, discount)

        # The E-step.
        actions, chances, values = self.candidates(state, obs, self.num_samples, choice_key)
        weights, temperature = ops.tilted_within_kl(chances, values.mean, self.improvement_kl)
        old: Tree = self.actor(spec)(state.target_params["actor"], obs)

        def loss(params: Params) -> tuple[jax.Array, Tree]:
            q = ensemble(params["critics"], obs, taken, critic_key, training=True)
            value_loss = jnp.mean(drawn.weight * q.loss(target).sum(0))

            # The M-step. A Gaussian's mean and deviation each learn beside the other's old value.
            new: Tree = self.actor(spec)(params["actor"], obs)
            parts, bounds = [new], jnp.array([self.max_kl])
            if isinstance(new, pg.Gaussian):
                parts = [old.replace(mean=new.mean), old.replace(log_std=new.log_std)]
                bounds = jnp.array([self.max_kl, self.max_std_kl]) * spec.box.size
            log_probs = sum(jnp.where(chances > 0, x.log_prob(actions).T, 0) for x in parts)
            fit = jnp.mean((ops.held(weights, log_probs) * log_probs).sum(-1))
            kls = jnp.stack([jnp.mean(old.kl(x)) for x in parts])
            log_multipliers = params["log_multipliers"]
            penalty = ops.held(jnp.exp(log_multipliers), kls) @ kls
            dual = log_multipliers @ ops.held(bounds - kls, log_multipliers)
            metrics = {
                "value_loss": value_loss / self.critics.count,
                "policy_loss": -fit,
                "kl": kls.sum(),
            }
            return value_loss - fit + penalty + dual, (q, metrics)

        grads, (q, metrics) = jax.grad(loss, has_aux=True)(state.params)
        critics = ensemble.update_statistics(state.params["critics"], obs, taken, critic_key)
        state = self.build_optimizer().apply_gradients(
            state.replace(params=state.params | {"critics": critics}), grads, lambda x: loss(x)[0]
        )
        log_multipliers = jnp.clip(state.params["log_multipliers"], *_LOG_MULTIPLIER_RANGE)
        learned = {name: state.params[name] for name in state.target_params}
        state = state.replace(
            params=learned | {"log_multipliers": log_multipliers},
            target_params=ops.polyak_update(state.target_params, learned, self.tau),
            replay=state.replay.reprioritize(drawn, q.error(target)[0]),
        )
        metrics |= {"q_value": q.mean.mean(), "temperature": temperature}
        return state, metrics | self.critics.head.metrics(target)
