"""Implicit Q-learning."""

import jax
import jax.numpy as jnp
import optax

import pgjax as pg
from pgjax import experience, networks, ops
from pgjax.types import (
    CriticsChoice,
    DemonstrationsOrPath,
    Deviation,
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
)


class IQLState(pg.TrainState):
    params: Params
    """The entries "actor", "critics" and "value"."""
    target_params: Params
    """The slow copy of "critics"."""
    opt_state: optax.OptState
    normalizer: ops.Normalizer


class IQL(pg.OfflineAlgorithm[IQLState], name="iql"):
    """Implicit Q-learning (Kostrikov et al. 2022), which values only the data's own actions.

    With u = min Q⁻(s, a) − V(s), each update descends

        value     |τ − 1(u < 0)| u²
        critics   ½ (Q_i(s, a) − r − γ V(s′))²
        actor     −min(exp(β u), w_max) log π(a|s)
    """

    dataset: DemonstrationsOrPath = None
    """Steps from `record`, or the path of an `.npz` file or of a Minari data set."""
    network: Torso = pg.MLP(activation="relu")
    """The torso of the policy, and of the critics unless they have their own."""
    critic_network: OptionalTorso = None
    """The torso of the critics and of V, if it differs from `network`."""
    critics: CriticsChoice = pg.Critics()
    """Their number, their head, and how their values become one."""
    std: Deviation = "learned"
    """A Gaussian policy's deviation is "learned", "fixed", or a function of the "state"."""
    init_std: Positive = 0.5
    """That deviation at the start, in half-widths of the action's box."""
    learning_rate: Rate = 1e-3
    """The optimiser's step size."""
    critic_learning_rate: OptionalRate = None
    """The step size of the critics and of V, if it differs from `learning_rate`."""
    optimizer: OptimizerChoice = "adam"
    """A name such as adam or rmsprop; a function of the rate; or an optax optimiser."""
    max_grad_norm: OptionalPositive = None
    """A longer gradient is scaled down to this length."""
    gamma: Fraction = 0.99
    """The discount γ."""
    tau: Fraction = 0.005
    """The share of the way that the slow copy moves."""
    expectile: Fraction = 0.7
    """τ. At 0.5 V is the data's own value, and towards 1 that of its best actions."""
    inverse_temperature: NonNegative = 3.0
    """β, for each unit of return. 0 gives cloning."""
    max_weight: Positive = 100.0
    """w_max."""
    normalize_observations: bool = False
    """Whether to standardise observations by the data set's statistics."""
    batch_size: Size = 256
    """Transitions in each gradient step."""

    def validate(self) -> None:
        if self.critics.actor != "min":
            raise pg.InputError("iql's actor climbs no critic, so it has no use for critics.actor")

    def check_env(self, env: pg.Env) -> None:
        super().check_env(env)
        experience.check_bounded(self.name, env)

    def actor(self, spec: pg.Spec) -> networks.PolicyNetwork:
        return networks.PolicyNetwork(self.network, spec, self.std, self.init_std)

    def critic(self, spec: pg.Spec) -> networks.QNetwork | networks.StateActionNetwork:
        return networks.action_critic(self.critic_network or self.network, spec, self.critics.head)

    def value_network(self, spec: pg.Spec) -> networks.Network:
        return networks.Network(self.critic_network or self.network, spec.observation)

    def build_optimizer(self) -> ops.Optimizer:
        rates = dict.fromkeys(("critics", "value"), self.critic_learning_rate)
        return ops.Optimizer(
            self.optimizer, self.learning_rate, self.max_grad_norm, rates, apart=True
        )

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> IQLState:
        spec, (actor_key, critic_key, value_key) = state.spec, jax.random.split(key, 3)
        params = {
            "actor": self.actor(spec).init(actor_key, training_mode=True),
            "critics": self.critics.init(self.critic(spec), critic_key),
            "value": self.value_network(spec).init(value_key, training_mode=True),
        }
        normalizer = ops.Normalizer.empty(spec, self.normalize_observations)
        return IQLState.extend(
            state,
            params=params,
            target_params=params["critics"],
            opt_state=self.build_optimizer().init(params),
            normalizer=normalizer.update_observations(self.dataset.labelled(spec).obs),
        )

    @pg.compiled_query
    def policy(self, state: IQLState, obs: Obs) -> networks.Policy:
        return self.actor(state.spec)(state.params["actor"], state.normalizer.observations(obs))

    @pg.compiled_query
    def value(self, state: IQLState, obs: Obs) -> jax.Array:
        obs = state.normalizer.observations(obs)
        return self.value_network(state.spec)(state.params["value"], obs)[..., 0]

    @pg.compiled_update
    def update(self, state: IQLState, batch: experience.Recorded) -> tuple[IQLState, Metrics]:
        state, key = state.next_key()
        spec, steps, (slow_key, dropout_key, critic_key) = (
            state.spec,
            batch.steps,
            jax.random.split(key, 3),
        )
        critic, obs = self.critic(spec), state.normalizer.observations(steps.obs)
        ensemble, pair = self.critics.ensemble(critic), (obs, spec.action.clip(steps.action))
        counted = ops.mean_weights(steps.valid)

        slow_q = self.critics.for_target(critic, state.target_params, pair, slow_key).mean
        later = ops.Returns.alike(self.value(state, steps.next_obs)[:, None])
        target = later.backup(steps.reward, steps.terminated, self.gamma)
        log_weight = self.inverse_temperature * (slow_q - self.value(state, steps.obs))
        weight = jnp.exp(jnp.minimum(log_weight, jnp.log(self.max_weight)))

        def loss(params: Params) -> tuple[jax.Array, Metrics]:
            learner = state.replace(params=networks.in_training(params, dropout_key))
            value, q = (
                self.value(learner, steps.obs),
                ensemble(params["critics"], *pair, critic_key, training=True),
            )
            log_prob = self.policy(learner, steps.obs).log_prob(steps.action)
            losses = {
                "expectile_loss": ops.expectile_loss(value, slow_q, self.expectile),
                "value_loss": q.loss(target).sum(0),
                "policy_loss": -ops.held(weight, log_prob) * log_prob,
            }
            means = {name: jnp.mean(counted * x) for name, x in losses.items()}
            return sum(means.values()), means | {"q_value": jnp.mean(counted * q.mean)}  # type: ignore[return-value]

        grads, metrics = jax.grad(loss, has_aux=True)(state.params)
        seen = obs, dropout_key, steps.valid
        observed = {
            "actor": self.actor(spec).network.update_statistics(state.params["actor"], *seen),
            "critics": ensemble.update_statistics(state.params["critics"], *pair, critic_key),
            "value": self.value_network(spec).update_statistics(state.params["value"], *seen),
        }
        new = self.build_optimizer().apply_gradients(
            state.replace(params=observed), grads, lambda x: loss(x)[0]
        )
        slow = ops.polyak_update(state.target_params, new.params["critics"], self.tau)
        return new.replace(target_params=slow), metrics | self.critics.head.metrics(target)
