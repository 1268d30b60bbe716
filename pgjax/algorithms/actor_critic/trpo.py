"""Natural policy gradients by conjugate gradient, without and with a line search."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import optax

from pgjax.algorithms.actor_critic.gae import GAEActorCritic, Samples
from pgjax.algorithms.minibatches import MinibatchLearner
from pgjax.core.checks import NonNegative, OptionalPositive, Size
from pgjax.core.errors import InputError
from pgjax.core.schedules import Rate, value_at
from pgjax.core.state import Metrics
from pgjax.core.transition import Transition
from pgjax.ops.control import in_any_run
from pgjax.ops.losses import probability_ratio
from pgjax.ops.normalize import mean_weights, standardize
from pgjax.ops.scores import fisher_product

_BACKTRACK = 0.8


class NPG(GAEActorCritic, MinibatchLearner, name="npg"):
    """Natural policy gradient (Kakade 2001) with a normalised step (Rajeswaran et al. 2017).

        x = (F + damping · I)⁻¹ g,   θ += x √(2 max_kl / xᵀFx)

    g comes from GAE, and x from `cg_iterations` Fisher-vector products. `learning_rate`,
    `optimizer`, `max_grad_norm`, `num_epochs` and `num_minibatches` belong to the critic.
    The factor γ^t is left out unless `discount_gradient` is set.
    """

    value_coef: ClassVar[float] = 1.0  # type: ignore[misc]  # not a field: the critic learns alone
    max_kl: Rate = 0.01
    damping: NonNegative = 0.1
    cg_iterations: Size = 10
    learning_rate: Rate = 1e-3
    entropy_coef: NonNegative = 0.0
    max_grad_norm: OptionalPositive = None
    normalize_advantages: bool = True
    num_envs: Size = 8
    num_steps: Size = 64
    num_epochs: Size = 5

    def validate(self) -> None:
        super().validate()
        self._check_size(self.num_envs * self.num_steps, "num_envs × num_steps")

    def _check_size(self, size: int, source: str) -> None:
        if self.normalize_advantages and size == 1:
            raise InputError(f"{source} is 1, and one standardised advantage is always zero")

    def with_params(self, state: Any, params: Any) -> Any:
        return super().with_params(state, params["critic"]).replace(params=params)

    def step_share(self, state: Any, samples: Samples, full_step: Any) -> Any:
        """How much of the step to take."""
        return 1.0

    def weights(self, samples: Samples) -> Any:
        """Each sample's weight in the gradient, the Fisher matrix and the KL divergence."""
        return mean_weights(samples.valid) * (samples.discount if self.discount_gradient else 1.0)

    def natural_step(self, state: Any, samples: Samples) -> Any:
        """The step whose KL divergence is `max_kl` to second order."""
        params, obs = state.params["actor"], samples.policy.obs

        def gain(actor: Any) -> jax.Array:
            return -self.objective(state.params | {"actor": actor}, state.spec, samples)[0]

        policy: Any = self.actor(state.spec)
        fisher = fisher_product(policy, params, obs, self.weights(samples))
        direction, _ = jax.scipy.sparse.linalg.cg(
            lambda x: optax.tree.add_scale(fisher(x), self.damping, x),
            jax.grad(gain)(params),
            maxiter=self.cg_iterations,
        )
        curvature = optax.tree.vdot(direction, fisher(direction))
        length = jnp.sqrt(2 * value_at(self.max_kl, state.steps_learned) / (curvature + 1e-12))
        return optax.tree.scale(length, direction)

    def moved(self, state: Any, samples: Samples, step: Any, share: Any) -> tuple[Any, Metrics]:
        """The actor after this share of a step, and its KL, surrogate gain and entropy."""
        actor, sample, weights = self.actor(state.spec), samples.policy, self.weights(samples)
        params = optax.tree.add_scale(state.params["actor"], share, step)
        old: Any = actor(state.params["actor"], sample.obs)
        new = actor(params, sample.obs)
        advantage, counted = sample.advantage, mean_weights(samples.valid)
        if self.normalize_advantages:
            advantage = standardize(advantage, samples.valid)
        ratios = probability_ratio(new, sample) - probability_ratio(old, sample)
        entropy = counted * new.entropy()
        gain = weights * ratios * advantage + self.entropy_coef * (
            entropy - counted * old.entropy()
        )
        parts = {"kl": weights * old.kl(new), "surrogate_gain": gain, "entropy": entropy}
        return params, jax.tree.map(jnp.mean, parts)

    def critic_step(self, state: Any, samples: Samples) -> tuple[Any, Metrics]:
        """One optimiser step of the critic alone."""

        def loss(critic: Any) -> jax.Array:
            value = self.critic(state.spec)(critic, samples.policy.obs)[..., 0]
            return jnp.mean(mean_weights(samples.valid) * self.value_loss(value, samples))

        value, grads = jax.value_and_grad(loss)(state.params["critic"])
        alone = self.descend(state.replace(params=state.params["critic"]), grads, loss)
        return alone.replace(params=state.params | {"critic": alone.params}), {"value_loss": value}

    def update(self, state: Any, batch: Transition) -> tuple[Any, Metrics]:
        self._check_size(batch.reward.size, "the batch's size")
        state, batch = self.prepare(state, batch)
        samples = self.samples(state, batch)
        step = self.natural_step(state, samples)
        share = jnp.float32(self.step_share(state, samples, step))
        actor, metrics = self.moved(state, samples, step, share)
        state = state.replace(params=state.params | {"actor": actor})
        state, fit = self.epochs(self.critic_step, state, samples)
        return state, metrics | fit | {"step_share": share}


class TRPO(NPG, name="trpo"):
    """Trust region policy optimisation (Schulman et al. 2015).

    The natural step is shortened by factors of 0.8 until the batch's mean KL(π_old ‖ π) is at most
    `max_kl` and the surrogate E[ρÂ] has risen. After `max_backtracks` failures the policy stays.
    """

    max_backtracks: Size = 15

    def step_share(self, state: Any, samples: Samples, full_step: Any) -> Any:
        def searching(carry: tuple[jax.Array, jax.Array]) -> jax.Array:
            return (carry[0] < self.max_backtracks) & in_any_run(carry[1] == 0)

        def attempt(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            tried, accepted = carry
            share = _BACKTRACK**tried
            _, found = self.moved(state, samples, full_step, share)
            limit = value_at(self.max_kl, state.steps_learned)
            fits = (found["kl"] <= limit) & (found["surrogate_gain"] > 0)
            return tried + 1, jnp.where((accepted == 0) & fits, share, accepted)

        return jax.lax.while_loop(searching, attempt, (jnp.float32(0), jnp.float32(0)))[1]
