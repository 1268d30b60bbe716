"""Ascent along the exact gradient of a finite MDP."""

from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from pgjax.algorithms.base import Algorithm
from pgjax.core import checks
from pgjax.core.checks import Fraction, NonNegative
from pgjax.core.env import Env
from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.schedules import Rate, value_at
from pgjax.core.spec import Discrete
from pgjax.core.state import Metrics
from pgjax.exact.gradients import OBJECTIVES, Analysis, analyze, check_objective
from pgjax.networks.heads import PolicyNetwork
from pgjax.networks.torsos import Linear, Torso
from pgjax.ops.distributions import Distribution
from pgjax.ops.optimizers import Optimizer, OptimizerChoice


class Ascent(NamedTuple):
    """The batch of an exact algorithm: a flat `direction [D]`, and J where it was computed."""

    direction: Any
    objective: Any


class ExactPG(Algorithm, name="exact-pg"):
    """θ += α ∇J, with ∇J from the MDP's tables (Sutton et al. 2000; Agarwal et al. 2021).

    `objective` and `entropy_coef` are as in `pgjax.exact.policy_gradient`. No episode is played,
    and an iteration counts as one step.
    """

    action_spaces = (Discrete,)

    network: Torso = Linear()
    objective: Annotated[str, checks.one_of(*OBJECTIVES)] = "start_value"
    gamma: Fraction = 0.99
    learning_rate: Rate = 0.1
    optimizer: OptimizerChoice = "sgd"
    entropy_coef: NonNegative = 0.0

    @property
    def maximizes(self) -> str:
        return self.objective

    def direction(self, found: Analysis) -> jax.Array:
        """The flat direction of ascent."""
        return found.gradient(found.advantages)

    def check_env(self, env: Any) -> None:
        super().check_env(env)
        check_objective(env, self.gamma, self.objective)

    def _optimizer(self, state: Any) -> Optimizer:
        return Optimizer(self.optimizer, value_at(self.learning_rate, state.steps_learned))

    def setup(self, state: Any, key: Key, env: Env) -> Any:
        params = {"actor": PolicyNetwork(self.network, state.spec).init(key)}
        return state.replace(params=params, opt_state=self._optimizer(state).init(params))

    def policy(self, state: Any, obs: Any) -> Distribution:
        return PolicyNetwork(self.network, state.spec)(state.params["actor"], obs)

    def collect(self, state: Any, env: Any) -> tuple[Any, Ascent]:
        found = analyze(env, self.policy, state, self.gamma, self.objective, self.entropy_coef)
        return state.replace(steps=state.steps + 1), Ascent(self.direction(found), found.value)

    def steps_per_iteration(self) -> int:
        return 1

    def check_batch(self, state: Any, batch: Any) -> Ascent:
        if not isinstance(batch, Ascent):
            raise InputError(f"batch must be the Ascent from collect, not {type(batch).__name__}")
        shapes, expected = tuple(map(jnp.shape, batch)), (ravel_pytree(state.params)[0].shape, ())
        if shapes != expected:
            raise InputError(f"the batch has shapes {shapes}, but {expected} are expected")
        return batch

    def update(self, state: Any, batch: Ascent) -> tuple[Any, Metrics]:
        flat, unravel = ravel_pytree(state.params)
        grads = unravel(-jnp.asarray(batch.direction, flat.dtype))
        params, opt_state = self._optimizer(state).step(state.params, state.opt_state, grads)
        metrics = {"objective": batch.objective, "direction_norm": jnp.linalg.norm(batch.direction)}
        return state.replace(params=params, opt_state=opt_state), metrics


class ExactNPG(ExactPG, name="exact-npg"):
    """θ += α (F + damping · I)⁺ ∇J (Kakade 2001).

    F weights states as ∇J does, so a softmax table takes the step π ← π exp(αA), renormalised.
    """

    damping: NonNegative = 0.0

    def direction(self, found: Analysis) -> jax.Array:
        return found.natural_gradient(self.damping)
