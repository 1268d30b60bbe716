"""Actor-critics with an action-value critic."""

import jax
import jax.numpy as jnp
import optax

import pgjax as pg
from pgjax import experience, networks, ops
from pgjax.types import (
    ActorView,
    CriticView,
    Deviation,
    Fraction,
    Key,
    Metrics,
    NonNegative,
    Obs,
    OptimizerChoice,
    OptionalFraction,
    OptionalPositive,
    OptionalTorso,
    Params,
    Positive,
    Rate,
    Scalar,
    Size,
    Torso,
)


class QACState(pg.TrainState):
    params: Params
    """The entries "actor" (θ), "critic" (ω) and perhaps "baseline"."""
    opt_state: optax.OptState
    normalizer: ops.Normalizer
    traces: dict[str, Params]
    """The eligibility traces `[envs, ...]` of each learner with the backward view."""
    systems: dict[str, jax.Array]
    """`[A b]` of each least-squares critic."""
    average_reward: jax.Array | None


class QAC(pg.RolloutAlgorithm[QACState], name="qac"):
    """The action-value actor-critic (Sutton et al. 2000; Konda and Tsitsiklis 2000).

        θ += α γ^t Q(s, a) ∇log π(a|s),   ω += α_ω (r + γ E_π Q(s′, ·) − Q(s, a)) ∇Q(s, a)

    The target takes the mean over the next action, unless `sample_next_action` makes it Sarsa's.
    """

    network: Torso = pg.MLP((32,))
    """The torso of the policy, and of the critic unless that has its own."""
    critic_network: OptionalTorso = None
    """The critic's torso, if it differs from `network`."""
    std: Deviation = "learned"
    """A Gaussian policy's deviation is "learned", "fixed", or a function of the "state"."""
    init_std: Positive = 0.5
    """That deviation at the start, in half-widths of the action's box."""
    learning_rate: Rate = 3e-4
    """α, the actor's step size."""
    critic_learning_rate: Rate = 3e-3
    """The critic's step size or, for least squares, the weight of the newest batch."""
    optimizer: OptimizerChoice = "adam"
    """A name such as adam or rmsprop; a function of the rate; or an optax optimiser."""
    max_grad_norm: OptionalPositive = None
    """A longer gradient is scaled down to this length."""
    gamma: Fraction = 0.99
    """The discount γ."""
    actor_view: ActorView = "backward"
    """The actor learns "backward", after every step, or "forward", from whole episodes."""
    critic_view: CriticView = "backward"
    """As `actor_view`, or "least-squares" for LSTD(λ) after whole episodes."""
    critic_lambda: OptionalFraction = None
    """The critic's λ, or None for one-step learning."""
    sample_next_action: bool = False
    """Whether the target has Q(s′, a′) for one a′ ~ π, drawn at the start of the update."""
    ridge: OptionalPositive = None
    """What a least-squares critic adds to its matrix's diagonal."""
    reward_learning_rate: OptionalFraction = None
    """The step size of r̄. It selects the average reward: r − r̄ replaces r, and γ is 1."""
    entropy_coef: NonNegative = 0.0
    """The weight of the policy's entropy."""
    discount_gradient: bool = True
    """Whether step t of an episode gets the weight γ^t, as in the true gradient."""
    normalize_observations: bool = False
    """Whether to standardise observations by their running statistics."""
    normalize_rewards: bool = False
    """Whether to divide rewards by the running spread of their discounted sum."""
    num_envs: Size = 1
    """Environments that run side by side."""
    num_steps: Size = 1
    """Steps of each environment in an iteration, if both views are backward."""

    def validate(self) -> None:
        super().validate()
        experience.check_views(self)

    @property
    def collector(self) -> experience.Collector:
        is_online = self.actor_view == self.critic_view == "backward"
        return super().collector if is_online else experience.WholeEpisodes(self.num_envs)

    @property
    def maximizes(self) -> str:
        return "start_value" if self.reward_learning_rate is None else "average_reward"

    @property
    def discount(self) -> Scalar:
        return self.gamma if self.reward_learning_rate is None else 1.0

    def actor(self, spec: pg.Spec) -> networks.PolicyNetwork:
        return networks.PolicyNetwork(self.network, spec, self.std, self.init_std)

    def critic(self, spec: pg.Spec) -> networks.ActionValueNetwork:
        return networks.ActionValueNetwork(self.critic_network or self.network, spec)

    def initial_critics(self, spec: pg.Spec, key: Key) -> Params:
        return {"critic": self.critic(spec).init(jax.random.split(key, 1)[0])}

    def build_optimizer(self) -> ops.Optimizer:
        rates = dict.fromkeys(("critic", "baseline"), self.critic_learning_rate)
        return ops.Optimizer(
            self.optimizer, self.learning_rate, self.max_grad_norm, rates, apart=True
        )

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> QACState:
        actor_key, critic_key = jax.random.split(key)
        actor = self.actor(state.spec).init(actor_key)
        params = {"actor": actor, **self.initial_critics(state.spec, critic_key)}
        normalizer = ops.Normalizer.empty(
            state.spec, self.normalize_observations, self.normalize_rewards, self.num_envs
        )
        fields = self.time_scales().initial_fields(params, self.num_envs)
        opt_state = self.build_optimizer().init(params)
        return QACState.extend(
            state, params=params, opt_state=opt_state, normalizer=normalizer, **fields
        )

    @pg.compiled_query
    def policy(self, state: QACState, obs: Obs) -> networks.Policy:
        return self.actor(state.spec)(state.params["actor"], state.normalizer.observations(obs))

    @pg.compiled_query
    def action_value(self, state: QACState, obs: Obs, action: jax.Array) -> jax.Array:
        """Q(obs, action)."""
        obs = state.normalizer.observations(obs)
        return self.critic(state.spec)(state.params["critic"], obs, jnp.asarray(action))

    @pg.compiled_query
    def value(self, state: QACState, obs: Obs) -> jax.Array:
        """E_π Q(obs, ·)."""
        seen, policy = state.normalizer.observations(obs), self.policy(state, obs)
        return self.critic(state.spec).expected(state.params["critic"], seen, policy)

    def target(self, state: QACState, step: pg.Transition, later: jax.Array) -> jax.Array:
        """r + γ · `later`."""
        policy = self.policy(state, step.obs)
        reward = experience.shaped_reward(step, policy, self.entropy_coef, state.average_reward)
        return ops.td_target(reward, later, step.terminated, self.discount, hold=False)

    def errors(self, state: QACState, step: pg.Transition) -> dict[str, jax.Array]:
        """What each learner's gradient is weighted by."""
        q = self.action_value(state, step.obs, step.action)
        if self.sample_next_action:
            later = self.action_value(state, step.next_obs, step.extras["next_action"])
        else:
            later = self.value(state, step.next_obs)
        return {"actor": q, "critic": self.target(state, step, later) - q}

    def prepared(self, state: QACState, batch: pg.Transition) -> pg.Transition:
        """The batch with its rewards scaled, and with the next actions if those are sampled."""
        reward = state.normalizer.update(batch, self.gamma).rewards(batch.reward)
        if not self.sample_next_action:
            return batch.replace(reward=reward)
        drawn = {"next_action": self.policy(state, batch.next_obs).sample(state.spare_key())}
        return batch.replace(reward=reward, extras=batch.extras | drawn)

    def learners(self) -> dict[str, experience.Learner]:
        """The outputs whose gradients those errors weight."""
        return {
            "actor": experience.Learner(
                lambda state, step: self.policy(state, step.obs).log_prob(step.action),
                self.actor_view,
                None,
                self.discount_gradient,
            ),
            "critic": experience.Learner(
                lambda state, step: self.action_value(state, step.obs, step.action),
                self.critic_view,
                self.critic_lambda,
            ),
        }

    def time_scales(self) -> experience.TimeScales:
        descend = self.build_optimizer().apply_gradients
        rates = self.critic_learning_rate, self.ridge, self.reward_learning_rate
        return experience.TimeScales(self.learners(), self.errors, descend, self.discount, *rates)

    @pg.compiled_update
    def update(self, state: QACState, batch: pg.Transition) -> tuple[QACState, Metrics]:
        new, metrics = self.time_scales().learn(state, self.prepared(state, batch))
        return new.replace(normalizer=state.normalizer.update(batch, self.gamma)), metrics

    def gradient(self, state: QACState, episodes: pg.Transition) -> Params:
        batch = self.prepared(state, self.as_episodes(state, episodes))
        return self.time_scales().gradient(state, batch)


class AdvantageActorCritic(QAC, name="advantage-ac"):
    """QAC with a second critic U as its baseline. Each critic learns from its own TD error.

    θ += α γ^t (Q(s, a) − U(s)) ∇log π(a|s)
    """

    def baseline_network(self, spec: pg.Spec) -> networks.Network:
        return networks.Network(self.critic_network or self.network, spec.observation)

    def initial_critics(self, spec: pg.Spec, key: Key) -> Params:
        first, second = jax.random.split(key)
        return {
            "critic": self.critic(spec).init(first),
            "baseline": self.baseline_network(spec).init(second),
        }

    def baseline(self, state: QACState, obs: Obs) -> jax.Array:
        """U(obs)."""
        obs = state.normalizer.observations(obs)
        return self.baseline_network(state.spec)(state.params["baseline"], obs)[..., 0]

    def errors(self, state: QACState, step: pg.Transition) -> dict[str, jax.Array]:
        errors, baseline = super().errors(state, step), self.baseline(state, step.obs)
        target = self.target(state, step, self.baseline(state, step.next_obs))
        return errors | {"actor": errors["actor"] - baseline, "baseline": target - baseline}

    def learners(self) -> dict[str, experience.Learner]:
        learners = super().learners()
        baseline = learners["critic"]._replace(
            output=lambda state, step: self.baseline(state, step.obs)
        )
        return learners | {"baseline": baseline}
