"""Ascent along the exact gradient of a finite MDP."""

from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

import pgjax as pg
from pgjax import networks, ops
from pgjax.types import (
    Fraction,
    Key,
    Metrics,
    NonNegative,
    Obs,
    OptimizerChoice,
    Params,
    Rate,
    Torso,
    one_of,
)


class Ascent(NamedTuple):
    """The batch of an exact algorithm: a flat `direction [D]`, and J where it was computed."""

    direction: jax.Array
    objective: jax.Array


class ExactPGState(pg.TrainState):
    params: Params
    """The entry "actor"."""
    opt_state: optax.OptState


class ExactPG(pg.Algorithm[ExactPGState], name="exact-pg"):
    """θ += α ∇J, with ∇J = Σ d π ψ Q from the MDP's tables (Sutton et al. 2000).

    No episode is played, and an iteration counts as one step.
    """

    action_spaces = (pg.Discrete,)

    network: Torso = pg.Linear()
    """The torso of the policy."""
    objective: Annotated[str, one_of(*pg.exact.OBJECTIVES)] = "start_value"
    """J: start_value, average_reward or average_value."""
    gamma: Fraction = 0.99
    """The discount γ."""
    learning_rate: Rate = 0.1
    """α, the step size."""
    optimizer: OptimizerChoice = "sgd"
    """A name such as adam or rmsprop; a function of the rate; or an optax optimiser."""
    entropy_coef: NonNegative = 0.0
    """The weight with which the policy's entropy joins the rewards."""

    @property
    def maximizes(self) -> str:
        return self.objective

    def check_env(self, env: pg.Env) -> None:
        super().check_env(env)
        if not isinstance(env, pg.FiniteMDP):
            raise pg.InputError(f"{self.name} needs a FiniteMDP's tables; {env.name} has none")
        pg.exact.check_objective(env, self.gamma, self.objective)

    def build_optimizer(self) -> ops.Optimizer:
        return ops.Optimizer(self.optimizer, self.learning_rate)

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> ExactPGState:
        params = {"actor": networks.PolicyNetwork(self.network, state.spec).init(key)}
        return ExactPGState.extend(
            state, params=params, opt_state=self.build_optimizer().init(params)
        )

    @pg.compiled_query
    def policy(self, state: ExactPGState, obs: Obs) -> networks.Policy:
        return networks.PolicyNetwork(self.network, state.spec)(state.params["actor"], obs)

    def direction(self, found: pg.exact.Analysis) -> jax.Array:
        """The flat direction of ascent."""
        return found.gradient(found.advantages)

    @pg.compiled_collect
    def collect(self, state: ExactPGState, env: pg.Env) -> tuple[ExactPGState, Ascent]:
        assert isinstance(env, pg.FiniteMDP)
        found = pg.exact.analyze(
            env, self.policy, state, self.gamma, self.objective, self.entropy_coef
        )
        return state.replace(steps=state.steps + 1), Ascent(self.direction(found), found.value)

    def steps_per_iteration(self) -> int:
        return 1

    def check_batch(self, state: ExactPGState, batch: object) -> Ascent:
        if not isinstance(batch, Ascent):
            raise pg.InputError(
                f"batch must be the Ascent from collect, not {type(batch).__name__}"
            )
        shapes, expected = tuple(map(jnp.shape, batch)), (ravel_pytree(state.params)[0].shape, ())
        if shapes != expected:
            raise pg.InputError(f"the batch has shapes {shapes}, but {expected} are expected")
        return batch

    @pg.compiled_update
    def update(self, state: ExactPGState, batch: Ascent) -> tuple[ExactPGState, Metrics]:
        flat, unravel = ravel_pytree(state.params)
        grads = unravel(-jnp.asarray(batch.direction, flat.dtype))
        metrics = {"objective": batch.objective, "direction_norm": ops.global_norm(grads)}
        return self.build_optimizer().apply_gradients(state, grads), metrics


class ExactNPG(ExactPG, name="exact-npg"):
    """θ += α (F + damping · I)⁺ ∇J (Kakade 2001).

    F weights states as ∇J does, so a softmax table takes the step π ← π exp(αA), renormalised.
    """

    damping: NonNegative = 0.0
    """What is added to the diagonal of the Fisher matrix F."""

    def direction(self, found: pg.exact.Analysis) -> jax.Array:
        return found.natural_gradient(self.damping)
