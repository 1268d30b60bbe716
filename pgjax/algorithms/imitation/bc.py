"""Behaviour cloning."""

import jax
import jax.numpy as jnp
import optax

import pgjax as pg
from pgjax import experience, networks, ops
from pgjax.types import (
    DemonstrationsOrPath,
    Deviation,
    Key,
    Metrics,
    Obs,
    OptimizerChoice,
    OptionalPositive,
    Params,
    Positive,
    Rate,
    Size,
    Torso,
)


class CloningState(pg.TrainState):
    params: Params
    """The entry "actor"."""
    opt_state: optax.OptState
    normalizer: ops.Normalizer


class BehaviourCloning(pg.Algorithm[CloningState], name="bc"):
    """Maximum likelihood of the demonstrated actions (Pomerleau 1991).

        θ ← θ + α · mean of ∇log π(a*|s) over a batch of demonstrated steps

    It never acts while it learns, so each gradient step counts as one step of the budget.
    """

    demonstrations: DemonstrationsOrPath = None
    """The expert's steps, or the path of their `.npz` file."""
    network: Torso = pg.MLP()
    """The torso of the policy."""
    std: Deviation = "learned"
    """A Gaussian policy's deviation is "learned", "fixed", or a function of the "state"."""
    init_std: Positive = 0.5
    """That deviation at the start, in half-widths of the action's box."""
    learning_rate: Rate = 1e-3
    """The optimiser's step size."""
    optimizer: OptimizerChoice = "adam"
    """A name such as adam or rmsprop; a function of the rate; or an optax optimiser."""
    max_grad_norm: OptionalPositive = None
    """A longer gradient is scaled down to this length."""
    batch_size: Size = 64
    """Demonstrated steps in each gradient step."""
    normalize_observations: bool = False
    """Whether to standardise observations by the demonstrations' statistics."""

    def check_env(self, env: pg.Env) -> None:
        super().check_env(env)
        experience.check_demonstrations(self.name, self.demonstrations, env.spec)

    def actor(self, spec: pg.Spec) -> networks.PolicyNetwork:
        return networks.PolicyNetwork(self.network, spec, self.std, self.init_std)

    def build_optimizer(self) -> ops.Optimizer:
        return ops.Optimizer(self.optimizer, self.learning_rate, self.max_grad_norm)

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> CloningState:
        params = {"actor": self.actor(state.spec).init(key, training_mode=True)}
        normalizer = ops.Normalizer.empty(state.spec, self.normalize_observations)
        normalizer = normalizer.update_observations(self.demonstrations.labelled(state.spec).obs)
        opt_state = self.build_optimizer().init(params)
        return CloningState.extend(state, params=params, opt_state=opt_state, normalizer=normalizer)

    @pg.compiled_query
    def policy(self, state: CloningState, obs: Obs) -> networks.Policy:
        return self.actor(state.spec)(state.params["actor"], state.normalizer.observations(obs))

    @pg.compiled_collect
    def collect(self, state: CloningState, env: pg.Env) -> tuple[CloningState, experience.Labelled]:
        state, key = state.next_key()
        batch = self.demonstrations.sample(key, self.batch_size, state.spec)
        return state.replace(steps=state.steps + 1), batch

    def steps_per_iteration(self) -> int:
        return 1

    def check_batch(self, state: CloningState, batch: object) -> experience.Labelled:
        """Anything with `obs` and `action` will do."""
        return experience.conform_labels(batch, state.spec)

    def check_values(self, state: CloningState, batch: object) -> None:
        experience.check_labels(batch, state.spec)

    @pg.compiled_update
    def update(
        self, state: CloningState, batch: experience.Labelled
    ) -> tuple[CloningState, Metrics]:
        key = state.spare_key()

        def loss(params: Params) -> jax.Array:
            policy = self.policy(state.replace(params=networks.in_training(params, key)), batch.obs)
            return -jnp.mean(ops.mean_weights(batch.valid) * policy.log_prob(batch.action))

        value, grads = jax.value_and_grad(loss)(state.params)
        new = self.build_optimizer().apply_gradients(state, grads, loss)
        obs, network = state.normalizer.observations(batch.obs), self.actor(state.spec).network
        actor = network.update_statistics(new.params["actor"], obs, key, batch.valid)
        return new.replace(params=new.params | {"actor": actor}), {"policy_loss": value}
