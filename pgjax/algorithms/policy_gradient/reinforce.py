"""Monte Carlo policy gradient."""

import jax
import jax.numpy as jnp
import optax

import pgjax as pg
from pgjax import experience, networks, ops
from pgjax.types import (
    Deviation,
    Fraction,
    Key,
    Metrics,
    NonNegative,
    Obs,
    OptimizerChoice,
    OptionalFunction,
    OptionalPositive,
    OptionalTorso,
    Params,
    PolicyLoss,
    Positive,
    Rate,
    Scalar,
    Size,
    Torso,
    Tree,
)


class ReinforceState(pg.TrainState):
    params: Params
    """The entry "actor" and, with a learned baseline, "critic"."""
    opt_state: optax.OptState
    normalizer: ops.Normalizer


class Reinforce(pg.EpisodeAlgorithm[ReinforceState], name="reinforce"):
    """REINFORCE (Williams 1992; Sutton and Barto, section 13.3).

        ∇J ≈ mean over episodes of Σ_t γ^t (G_t − b(s_t)) ∇log π(a_t|s_t)

    All of a batch's terms use the policy that played it, so the estimate is unbiased.
    """

    network: Torso = pg.MLP()
    """The torso of the policy."""
    std: Deviation = "learned"
    """A Gaussian policy's deviation is "learned", "fixed", or a function of the "state"."""
    init_std: Positive = 0.5
    """That deviation at the start, in half-widths of the action's box."""
    baseline: OptionalFunction = None
    """b, a function of one observation."""
    loss: PolicyLoss = ops.score_loss
    """The policy's loss for each step, `loss(policy, sample, algo)`."""
    learning_rate: Rate = 1e-3
    """The optimiser's step size."""
    optimizer: OptimizerChoice = "adam"
    """A name such as adam or rmsprop; a function of the rate; or an optax optimiser."""
    max_grad_norm: OptionalPositive = None
    """A longer gradient is scaled down to this length."""
    gamma: Fraction = 0.99
    """The discount γ."""
    entropy_coef: NonNegative = 0.0
    """The weight of the policy's entropy."""
    discount_gradient: bool = True
    """Whether step t of an episode gets the weight γ^t, as in the true gradient."""
    stepwise: bool = False
    """Whether θ moves after each step's term, as in the book. Later terms are then biased."""
    normalize_observations: bool = False
    """Whether to standardise observations by their running statistics."""
    normalize_rewards: bool = False
    """Whether to divide rewards by the running spread of their discounted sum."""
    num_envs: Size = 4
    """Whole episodes between two updates."""

    def validate(self) -> None:
        if self.baseline is not None and self.normalize_rewards:
            raise pg.InputError(
                "baseline is in the rewards' own units, so turn normalize_rewards off"
            )

    def actor(self, spec: pg.Spec) -> networks.PolicyNetwork:
        return networks.PolicyNetwork(self.network, spec, self.std, self.init_std)

    def initial_params(self, spec: pg.Spec, key: Key) -> Params:
        return {"actor": self.actor(spec).init(key)}

    def build_optimizer(self) -> ops.Optimizer:
        return ops.Optimizer(self.optimizer, self.learning_rate, self.max_grad_norm)

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> ReinforceState:
        params = self.initial_params(state.spec, key)
        normalizer = ops.Normalizer.empty(
            state.spec, self.normalize_observations, self.normalize_rewards, self.num_envs
        )
        opt_state = self.build_optimizer().init(params)
        return ReinforceState.extend(
            state, params=params, opt_state=opt_state, normalizer=normalizer
        )

    @pg.compiled_query
    def policy(self, state: ReinforceState, obs: Obs) -> networks.Policy:
        return self.actor(state.spec)(state.params["actor"], state.normalizer.observations(obs))

    def given_baseline(self, spec: pg.Spec, obs: Obs) -> Scalar:
        """The field `baseline` at these observations, or 0."""

        def at(obs: Obs) -> jax.Array:
            assert self.baseline is not None
            value = jnp.asarray(self.baseline(obs), jnp.float32)
            if value.size != 1:
                raise pg.InputError(f"baseline must return one number, not shape {value.shape}")
            return value.reshape(())

        return 0.0 if self.baseline is None else networks.for_each(at, obs, spec.observation)

    def rows(self, state: ReinforceState, batch: pg.Transition) -> Tree:
        """Each step's observation, action, return G and time."""
        reward = state.normalizer.update(batch, self.gamma).rewards(batch.reward)
        return batch.obs, batch.action, experience.sums_ahead(reward, self.gamma, batch), batch.time

    def summed_gradients(
        self, state: ReinforceState, rows: Tree, valid: jax.Array
    ) -> tuple[Params, Metrics]:
        """The loss's gradient and its parts, summed over the valid rows."""
        obs, action, returns, time = rows

        def loss(params: Params) -> tuple[jax.Array, Metrics]:
            learner = state.replace(params=params)
            policy, has_critic = self.policy(learner, obs), "critic" in params
            baseline = (
                self.value(learner, obs) if has_critic else self.given_baseline(state.spec, obs)
            )
            log_prob = policy.log_prob(action)
            sample = ops.PolicySample(
                obs, action, *ops.held((log_prob, returns - baseline), log_prob)
            )
            discount = self.gamma**time if self.discount_gradient else 1.0
            parts = {
                "policy_loss": discount * self.loss(policy, sample, self),
                "entropy": policy.entropy(),
            }
            total = parts["policy_loss"] - discount * self.entropy_coef * parts["entropy"]
            if has_critic:
                parts["value_loss"] = ops.squared_loss(jnp.asarray(baseline), returns)
                total += parts["value_loss"]
            return jax.tree.map(lambda x: jnp.sum(x, where=valid), (total, parts))

        return jax.grad(loss, has_aux=True)(state.params)

    def loss_gradients(self, state: ReinforceState, batch: pg.Transition) -> tuple[Params, Metrics]:
        """The loss's gradient for a mean episode, and the sums of its parts."""
        grads, parts = experience.sum_over_valid(
            lambda *block: self.summed_gradients(state, *block),
            self.rows(state, batch),
            batch.valid,
        )
        episodes = experience.count_episodes(batch)
        return jax.tree.map(lambda x: x / episodes, grads), parts

    def learn_stepwise(
        self, state: ReinforceState, batch: pg.Transition
    ) -> tuple[ReinforceState, Metrics]:
        """An optimiser step for each time t, on the episodes' mean. Also sums the loss's parts."""
        rows, episodes = self.rows(state, batch), experience.count_episodes(batch)

        def learn(carry: Tree, block: Tree, valid: jax.Array, _: jax.Array) -> Tree:
            grads, parts = self.summed_gradients(carry[0], block, valid)
            grads = jax.tree.map(lambda x: x / episodes, grads)
            new = self.build_optimizer().apply_gradients(carry[0], grads)
            return new, jax.tree.map(jnp.add, carry[1], parts)

        parts = jax.eval_shape(self.summed_gradients, state, rows, batch.valid)[1]
        start = state, jax.tree.map(jnp.zeros_like, parts)
        return experience.fold_over_valid(learn, start, rows, batch.valid, size=1)

    @pg.compiled_update
    def update(self, state: ReinforceState, batch: pg.Transition) -> tuple[ReinforceState, Metrics]:
        if self.stepwise:
            state, parts = self.learn_stepwise(state, batch)
        else:
            grads, parts = self.loss_gradients(state, batch)
            state = self.build_optimizer().apply_gradients(state, grads)
        state = state.replace(normalizer=state.normalizer.update(batch, self.gamma))
        return state, {name: total / batch.count for name, total in parts.items()}

    def gradient(self, state: ReinforceState, episodes: pg.Transition) -> Params:
        grads, _ = self.loss_gradients(state, self.as_episodes(state, episodes))
        return jax.tree.map(jnp.negative, grads["actor"])


class ReinforceBaseline(Reinforce, name="reinforce-baseline"):
    """REINFORCE with a learned baseline (Sutton and Barto, section 13.4).

        δ_t = G_t − U(s_t),   θ += α Σ_t γ^t δ_t ∇log π(a_t|s_t),   ϑ += α_ϑ Σ_t δ_t ∇U(s_t)

    δ is formed before U learns from the episode, which keeps the estimate unbiased. With a
    `baseline` function as well, U is that function plus a learned correction.
    """

    critic_network: OptionalTorso = None
    """The critic's torso, if it differs from `network`."""
    critic_learning_rate: Rate = 1e-2
    """α_ϑ, the critic's step size."""

    def critic(self, spec: pg.Spec) -> networks.Network:
        return networks.Network(self.critic_network or self.network, spec.observation)

    def initial_params(self, spec: pg.Spec, key: Key) -> Params:
        actor_key, critic_key = jax.random.split(key)
        return {
            "actor": self.actor(spec).init(actor_key),
            "critic": self.critic(spec).init(critic_key),
        }

    def build_optimizer(self) -> ops.Optimizer:
        rates = {"critic": self.critic_learning_rate}
        return ops.Optimizer(
            self.optimizer, self.learning_rate, self.max_grad_norm, rates, apart=True
        )

    @pg.compiled_query
    def value(self, state: ReinforceState, obs: Obs) -> jax.Array:
        learned = self.critic(state.spec)(
            state.params["critic"], state.normalizer.observations(obs)
        )
        return self.given_baseline(state.spec, obs) + learned[..., 0]
