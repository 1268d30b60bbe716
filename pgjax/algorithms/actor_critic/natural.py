"""Actor-critics with a compatible critic."""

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


class NaturalActorCriticState(pg.TrainState):
    params: Params
    """The entries "actor" (θ) and "critic", which holds "advantage" (ω) and "value" (ϑ)."""
    opt_state: optax.OptState
    normalizer: ops.Normalizer
    traces: dict[str, Params]
    """The eligibility traces `[envs, ...]` of each learner with the backward view."""
    systems: dict[str, jax.Array]
    """`[A b]` of each least-squares critic."""
    average_reward: jax.Array | None


State = NaturalActorCriticState


class NaturalActorCritic(pg.RolloutAlgorithm[State], name="natural-ac"):
    """Incremental natural actor-critic (Bhatnagar et al. 2009, algorithm 3).

        δ = r + γ U(s′) − U(s) − ψᵀω,   ω += α_ω γ^t δ ψ,   ϑ += α_ω γ^t δ ∇U(s),   θ += α ω

    The score ψ = ∇log π(a|s) has mean zero in every state, so ψᵀω models the advantage. Where it
    fits best, ω is the natural gradient (Sutton et al. 2000).
    """

    natural: bool = True
    """If false, the actor follows the plain gradient γ^t (ψᵀω) ψ through `optimizer`."""
    damping: OptionalPositive = 0.01
    """Shrinks ω. Without it, a stale ω drives a saturated policy on for ever."""
    network: Torso = pg.Linear()
    """The torso of the policy, and of the critic unless that has its own."""
    critic_network: OptionalTorso = None
    """The critic's torso, if it differs from `network`."""
    std: Deviation = "learned"
    """A Gaussian policy's deviation is "learned", "fixed", or a function of the "state"."""
    init_std: Positive = 0.5
    """That deviation at the start, in half-widths of the action's box."""
    learning_rate: Rate = 3e-4
    """α, the actor's step size."""
    critic_learning_rate: Rate = 1e-2
    """The critic's step size or, for least squares, the weight of the newest batch."""
    optimizer: OptimizerChoice = "adam"
    """The critic's optimiser: a name, a function of the rate, or one from optax."""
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
    num_envs: Size = 8
    """Environments that run side by side."""
    num_steps: Size = 1
    """Steps of each environment in an iteration, if both views are backward."""

    def validate(self) -> None:
        super().validate()
        experience.check_views(self)
        if self.critic_view == "least-squares" and self.damping is not None:
            raise pg.InputError("a least-squares critic takes ridge; set damping to None")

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

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> State:
        actor_key, critic_key = jax.random.split(key)
        actor = self.actor(state.spec).init(actor_key)
        value = self.critic(state.spec).init(jax.random.split(critic_key, 1)[0])
        critic = {"advantage": jax.tree.map(jnp.zeros_like, actor), "value": value}
        params = {"actor": actor, "critic": critic}
        normalizer = ops.Normalizer.empty(
            state.spec, self.normalize_observations, self.normalize_rewards, self.num_envs
        )
        fields = self.time_scales().initial_fields(params, self.num_envs)
        opt_state = self.build_optimizer().init(params)
        return State.extend(
            state, params=params, opt_state=opt_state, normalizer=normalizer, **fields
        )

    @pg.compiled_query
    def policy(self, state: State, obs: Obs) -> networks.Policy:
        return self.actor(state.spec)(state.params["actor"], state.normalizer.observations(obs))

    @pg.compiled_query
    def value(self, state: State, obs: Obs) -> jax.Array:
        obs = state.normalizer.observations(obs)
        return self.critic(state.spec)(state.params["critic"]["value"], obs)[..., 0]

    def log_prob(self, state: State, step: pg.Transition) -> jax.Array:
        return self.policy(state, step.obs).log_prob(step.action)

    def advantage(self, state: State, step: pg.Transition) -> jax.Array:
        """ψᵀω, as the derivative of log π in the direction ω."""

        def log_prob(theta: Params) -> jax.Array:
            return self.log_prob(state.replace(params=state.params | {"actor": theta}), step)

        return jax.jvp(log_prob, (state.params["actor"],), (state.params["critic"]["advantage"],))[
            1
        ]

    def prediction(self, state: State, step: pg.Transition) -> jax.Array:
        """Q(s, a) = ψᵀω + U(s)."""
        return self.advantage(state, step) + self.value(state, step.obs)

    def errors(self, state: State, step: pg.Transition) -> dict[str, jax.Array]:
        """What each learner's gradient is weighted by."""
        policy = self.policy(state, step.obs)
        reward = experience.shaped_reward(step, policy, self.entropy_coef, state.average_reward)
        later = self.value(state, step.next_obs)
        target = ops.td_target(reward, later, step.terminated, self.discount, hold=False)
        return {
            "actor": self.advantage(state, step),
            "critic": target - self.prediction(state, step),
        }

    def descend(self, state: State, grads: Params) -> State:
        """The optimiser's step for the critic, and θ += α ω in the place of the actor's."""
        grads = dict(grads)
        if self.damping is not None and "critic" in grads:
            fit, omega = grads["critic"]["advantage"], state.params["critic"]["advantage"]
            grads["critic"] = grads["critic"] | {
                "advantage": optax.tree.add_scale(fit, self.damping, omega)
            }
        if not self.natural or grads.pop("actor", None) is None:
            return self.build_optimizer().apply_gradients(state, grads)
        state = self.build_optimizer().apply_gradients(state, grads)
        # An adaptive optimiser would rescale ω, and the step would no longer be natural.
        plain, theta = (
            ops.Optimizer("sgd", self.learning_rate, self.max_grad_norm),
            state.params["actor"],
        )
        against = optax.tree.scale(-1, state.params["critic"]["advantage"])
        theta, _ = plain.step(theta, plain.init(theta), against, steps=state.steps_learned)
        return state.replace(params=state.params | {"actor": theta})

    def time_scales(self) -> experience.TimeScales:
        # The theorem holds only if the critic weights states as the gradient does.
        discounted = self.discount_gradient
        learners = {
            "actor": experience.Learner(self.log_prob, self.actor_view, None, discounted),
            "critic": experience.Learner(
                self.prediction, self.critic_view, self.critic_lambda, discounted
            ),
        }
        rates = self.critic_learning_rate, self.ridge, self.reward_learning_rate
        return experience.TimeScales(learners, self.errors, self.descend, self.discount, *rates)

    @pg.compiled_update
    def update(self, state: State, batch: pg.Transition) -> tuple[State, Metrics]:
        normalizer = state.normalizer.update(batch, self.gamma)
        state, metrics = self.time_scales().learn(
            state, batch.replace(reward=normalizer.rewards(batch.reward))
        )
        return state.replace(normalizer=normalizer), metrics

    def gradient(self, state: State, episodes: pg.Transition) -> Params:
        batch = self.as_episodes(state, episodes)
        reward = state.normalizer.update(batch, self.gamma).rewards(batch.reward)
        return self.time_scales().gradient(state, batch.replace(reward=reward))


class LSTDNaturalActorCritic(NaturalActorCritic, name="natural-ac-lstd"):
    """Natural actor-critic with LSTD-Q(λ) (Peters and Schaal 2008).

        [ω; ϑ] = (A + ridge · I)⁻¹ b,   A = mean of z ([ψ; φ] − γ [0; φ′])ᵀ,   θ += α ω

    The actor steps after every batch, and old batches fade at the rate `critic_learning_rate`.
    """

    damping: OptionalPositive = None
    learning_rate: Rate = 0.05
    critic_learning_rate: Rate = 0.5
    max_grad_norm: OptionalPositive = 10.0
    actor_view: ActorView = "forward"
    critic_view: CriticView = "least-squares"
    critic_lambda: OptionalFraction = 1.0
    ridge: OptionalPositive = 1e-3
    num_envs: Size = 4
