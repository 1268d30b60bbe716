"""Actor-critics that take the TD error as the advantage."""

import jax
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


class TDActorCriticState(pg.TrainState):
    params: Params
    """The entries "actor" (θ) and "critic" (ϑ)."""
    opt_state: optax.OptState
    normalizer: ops.Normalizer
    traces: dict[str, Params]
    """The eligibility traces `[envs, ...]` of each learner with the backward view."""
    systems: dict[str, jax.Array]
    """`[A b]` of each least-squares critic."""
    average_reward: jax.Array | None


class TDActorCritic(pg.RolloutAlgorithm[TDActorCriticState], name="td-ac"):
    """One-step actor-critic (Sutton and Barto, section 13.5).

        δ = r + γ U(s′) − U(s),   θ += α γ^t δ ∇log π(a|s),   ϑ += α_ϑ δ ∇U(s)

    Any mixture of views and λs works.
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
    actor_lambda: OptionalFraction = None
    """The actor's λ, or None for one-step learning."""
    critic_lambda: OptionalFraction = None
    """The critic's λ, or None for one-step learning."""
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

    def critic(self, spec: pg.Spec) -> networks.Network:
        return networks.Network(self.critic_network or self.network, spec.observation)

    def build_optimizer(self) -> ops.Optimizer:
        rates = {"critic": self.critic_learning_rate}
        return ops.Optimizer(
            self.optimizer, self.learning_rate, self.max_grad_norm, rates, apart=True
        )

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> TDActorCriticState:
        actor_key, critic_key = jax.random.split(key)
        critic = self.critic(state.spec).init(jax.random.split(critic_key, 1)[0])
        params = {"actor": self.actor(state.spec).init(actor_key), "critic": critic}
        normalizer = ops.Normalizer.empty(
            state.spec, self.normalize_observations, self.normalize_rewards, self.num_envs
        )
        fields = self.time_scales().initial_fields(params, self.num_envs)
        opt_state = self.build_optimizer().init(params)
        return TDActorCriticState.extend(
            state, params=params, opt_state=opt_state, normalizer=normalizer, **fields
        )

    @pg.compiled_query
    def policy(self, state: TDActorCriticState, obs: Obs) -> networks.Policy:
        return self.actor(state.spec)(state.params["actor"], state.normalizer.observations(obs))

    @pg.compiled_query
    def value(self, state: TDActorCriticState, obs: Obs) -> jax.Array:
        obs = state.normalizer.observations(obs)
        return self.critic(state.spec)(state.params["critic"], obs)[..., 0]

    def errors(self, state: TDActorCriticState, step: pg.Transition) -> dict[str, jax.Array]:
        """δ, for both the actor and the critic."""
        policy = self.policy(state, step.obs)
        reward = experience.shaped_reward(step, policy, self.entropy_coef, state.average_reward)
        later = self.value(state, step.next_obs)
        target = ops.td_target(reward, later, step.terminated, self.discount, hold=False)
        return dict.fromkeys(("actor", "critic"), target - self.value(state, step.obs))

    def time_scales(self) -> experience.TimeScales:
        """The actor moves along δ ∇log π and the critic along δ ∇U, each in its own view."""
        learners = {
            "actor": experience.Learner(
                lambda state, step: self.policy(state, step.obs).log_prob(step.action),
                self.actor_view,
                self.actor_lambda,
                self.discount_gradient,
            ),
            "critic": experience.Learner(
                lambda state, step: self.value(state, step.obs),
                self.critic_view,
                self.critic_lambda,
            ),
        }
        descend = self.build_optimizer().apply_gradients
        rates = self.critic_learning_rate, self.ridge, self.reward_learning_rate
        return experience.TimeScales(learners, self.errors, descend, self.discount, *rates)

    @pg.compiled_update
    def update(
        self, state: TDActorCriticState, batch: pg.Transition
    ) -> tuple[TDActorCriticState, Metrics]:
        normalizer = state.normalizer.update(batch, self.gamma)
        state, metrics = self.time_scales().learn(
            state, batch.replace(reward=normalizer.rewards(batch.reward))
        )
        return state.replace(normalizer=normalizer), metrics

    def gradient(self, state: TDActorCriticState, episodes: pg.Transition) -> Params:
        batch = self.as_episodes(state, episodes)
        reward = state.normalizer.update(batch, self.gamma).rewards(batch.reward)
        return self.time_scales().gradient(state, batch.replace(reward=reward))


class ActorCriticLambda(TDActorCritic, name="ac-lambda"):
    """Actor-critic with eligibility traces (Sutton and Barto, sections 13.5 and 13.6).

    e ← γλ e + γ^t ∇log π(a|s),   θ += α δ e;      z ← γλ z + ∇U(s),   ϑ += α_ϑ δ z
    """

    actor_lambda: OptionalFraction = 0.8
    critic_lambda: OptionalFraction = 0.8


class ForwardActorCritic(TDActorCritic, name="forward-ac"):
    """Actor-critic on the λ-returns of whole episodes (Sutton and Barto, section 12.1).

    θ += α Σ_t γ^t (G^λ_t − U(s_t)) ∇log π(a_t|s_t),   ϑ += α_ϑ Σ_t (G^λ_t − U(s_t)) ∇U(s_t)
    """

    learning_rate: Rate = 3e-3
    critic_learning_rate: Rate = 3e-2
    actor_view: ActorView = "forward"
    critic_view: CriticView = "forward"
    actor_lambda: OptionalFraction = 0.8
    critic_lambda: OptionalFraction = 0.8


class LSTDActorCritic(TDActorCritic, name="lstd-ac"):
    """The forward-view actor with a linear critic that LSTD(λ) solves for (Boyan 2002).

    ϑ = (A + ridge · I)⁻¹ b,   A = mean of z (φ − γφ′)ᵀ,   b = mean of z r
    """

    critic_network: OptionalTorso = pg.Linear()
    learning_rate: Rate = 3e-3
    critic_learning_rate: Rate = 0.2
    actor_view: ActorView = "forward"
    critic_view: CriticView = "least-squares"
    actor_lambda: OptionalFraction = 0.8
    critic_lambda: OptionalFraction = 0.8
    ridge: OptionalPositive = 1e-4
