"""TD3 from a fixed data set, held near its actions."""

import jax
import jax.numpy as jnp
import optax

import pgjax as pg
from pgjax import experience, networks, ops
from pgjax.types import (
    CriticsChoice,
    DemonstrationsOrPath,
    Fraction,
    Key,
    Metrics,
    NonNegative,
    Obs,
    OptimizerChoice,
    OptionalNonNegative,
    OptionalPositive,
    OptionalRate,
    OptionalTorso,
    Params,
    Rate,
    Size,
    Torso,
    Tree,
)


class TD3BCState(pg.TrainState):
    params: Params
    """The entries "actor" and "critics"."""
    target_params: Params
    """The slow copies of both."""
    opt_state: optax.OptState
    normalizer: ops.Normalizer


class TD3BC(pg.OfflineAlgorithm[TD3BCState], name="td3-bc"):
    """TD3 with a cloning term (Fujimoto and Gu 2021).

    The critics learn as in TD3. Every `policy_delay`-th update moves the slow copies, and descends

        −α Q₁(s, μ(s)) / mean |Q₁| + mean (μ(s) − a)²,

    with actions and noise in units of half their range.
    """

    action_spaces = (pg.Box,)

    dataset: DemonstrationsOrPath = None
    """Steps from `record`, or the path of an `.npz` file or of a Minari data set."""
    network: Torso = pg.MLP(activation="relu")
    """The torso of the policy, and of the critics unless they have their own."""
    critic_network: OptionalTorso = None
    """The critics' torso, if it differs from `network`."""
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
    tau: Fraction = 0.005
    """τ, the share of the way that a slow copy moves."""
    value_weight: NonNegative = 2.5
    """α. 0 gives cloning."""
    target_noise: NonNegative = 0.2
    """The deviation of the noise in the target's action."""
    target_noise_clip: OptionalNonNegative = 0.5
    """The most that this noise can be."""
    policy_delay: Size = 2
    """The critics' steps for each step of the actor and of the copies."""
    normalize_observations: bool = False
    """Whether to standardise observations by the data set's statistics."""
    batch_size: Size = 256
    """Transitions in each gradient step."""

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

    def build_optimizer(self) -> ops.Optimizer:
        rates = {"critics": self.critic_learning_rate}
        return ops.Optimizer(
            self.optimizer, self.learning_rate, self.max_grad_norm, rates, apart=True
        )

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> TD3BCState:
        spec, (actor_key, critic_key) = state.spec, jax.random.split(key)
        params = {
            "actor": self.actor(spec).init(actor_key, training_mode=True),
            "critics": self.critics.init(self.critic(spec), critic_key),
        }
        normalizer = ops.Normalizer.empty(spec, self.normalize_observations)
        return TD3BCState.extend(
            state,
            params=params,
            target_params=params,
            opt_state=self.build_optimizer().init(params),
            normalizer=normalizer.update_observations(self.dataset.labelled(spec).obs),
        )

    @pg.compiled_query
    def policy(self, state: TD3BCState, obs: Obs) -> pg.Deterministic:
        box = state.spec.box
        out = self.actor(state.spec)(state.params["actor"], state.normalizer.observations(obs))
        return pg.Deterministic(box.squash(out.reshape(out.shape[:-1] + box.shape)), len(box.shape))

    @pg.compiled_query
    def value(self, state: TD3BCState, obs: Obs) -> jax.Array:
        """The least of the critics' values at μ(obs)."""
        ensemble, action = (
            self.critics.ensemble(self.critic(state.spec)),
            self.policy(state, obs).mode(),
        )
        found = ensemble(state.params["critics"], state.normalizer.observations(obs), action)
        return found.mean.min(0)

    @pg.compiled_update
    def update(self, state: TD3BCState, batch: experience.Recorded) -> tuple[TD3BCState, Metrics]:
        state, key = state.next_key()
        noise_key, critic_key, dropout_key, value_key = jax.random.split(key, 4)
        box, optimizer, critic = state.spec.box, self.build_optimizer(), self.critic(state.spec)
        steps, counted = batch.steps, ops.mean_weights(batch.steps.valid)
        obs, next_obs = map(state.normalizer.observations, (steps.obs, steps.next_obs))

        if steps.valid is not None and networks.has_training_mode(state.params["critics"]):
            raise pg.InputError("critics in training mode would see the padding; leave out valid")

        # The critics' target: r + γ min Q⁻(s′, μ⁻(s′) + noise).
        slow, taken = state.target_params, box.clip(steps.action)
        next_action = self.policy(state.replace(params=slow), steps.next_obs).mode()
        next_action = experience.smoothed(
            next_action, box, noise_key, self.target_noise, self.target_noise_clip
        )
        pairs = (obs, taken), (next_obs, next_action)

        def critic_loss(part: Params) -> tuple[jax.Array, Tree]:
            q, later, observed = self.critics.along(
                critic, part["critics"], slow["critics"], pairs, critic_key
            )
            target = later.backup(steps.reward, steps.terminated, self.gamma)
            return jnp.mean(counted * q.loss(target).sum(0)), (q, target, observed)

        (value_loss, (q, target, observed)), grads = jax.value_and_grad(critic_loss, has_aux=True)(
            {"critics": state.params["critics"]}
        )
        state = state.replace(params=state.params | {"critics": observed})
        state = optimizer.apply_gradients(state, grads, lambda part: critic_loss(part)[0])

        def actor_step(state: TD3BCState) -> tuple[TD3BCState, Metrics]:
            def loss(part: Params) -> jax.Array:
                learner = state.replace(params=networks.in_training(part, dropout_key))
                action = self.policy(learner, steps.obs).mode()
                value = self.critics.for_actor(
                    critic, state.params["critics"], (obs, action), value_key
                )
                size = ops.held(jnp.mean(counted * jnp.abs(value)), value) + 1e-8
                gaps = ((action - taken) / box.centre_and_radius[1]).reshape(len(taken), -1)
                return jnp.mean(counted * ((gaps**2).mean(-1) - self.value_weight * value / size))

            actor = state.params["actor"]
            value, grads = jax.value_and_grad(loss)({"actor": actor})
            actor = self.actor(state.spec).update_statistics(actor, obs, dropout_key, steps.valid)
            new = state.replace(params=state.params | {"actor": actor})
            new = optimizer.apply_gradients(new, grads, loss)
            moved = ops.polyak_update(slow, new.params, self.tau)
            return new.replace(target_params=moved), {"policy_loss": value}

        state, metrics = ops.step_if(state.steps.low % self.policy_delay == 0, actor_step, state)
        metrics |= {
            "value_loss": value_loss / self.critics.count,
            "q_value": jnp.mean(counted * q.mean),
        }
        return state, metrics | self.critics.head.metrics(target)
