"""Fields and steps shared by the algorithms that learn a network's parameters."""

from typing import Annotated, Any, ClassVar

import jax

from pgjax.algorithms.base import Algorithm
from pgjax.core import checks
from pgjax.core.checks import Fraction, OptionalPositive, Positive, Size
from pgjax.core.env import Env
from pgjax.core.errors import InputError
from pgjax.core.schedules import Rate, value_at
from pgjax.core.spec import Box, Spec
from pgjax.core.state import Metrics
from pgjax.core.transition import Transition
from pgjax.networks.heads import Network, PolicyNetwork
from pgjax.networks.torsos import MLP, OptionalTorso, Torso
from pgjax.ops.distributions import Distribution
from pgjax.ops.normalize import Moments, RewardScale
from pgjax.ops.optimizers import Loss, Optimizer, OptimizerChoice, is_finished

PolicyLoss = Annotated[Any, checks.function]

OVERRIDE_ACTOR = {
    "policy": "override actor(spec), which both use",
    "value": "override critic(spec), which both use",
}


class GradientLearner(Algorithm):
    """A network, its optimiser, and the running statistics that normalise its data."""

    network: Torso = MLP()
    learning_rate: Rate = 3e-4
    optimizer: OptimizerChoice = "adam"
    max_grad_norm: OptionalPositive = None
    normalize_observations: bool = False
    normalize_rewards: bool = False
    gamma: Fraction = 0.99
    num_envs: Size = 1

    def check_env(self, env: Env) -> None:
        super().check_env(env)
        if self.normalize_observations and not isinstance(env.spec.observation, Box):
            raise InputError(f"normalize_observations needs a Box; {env.name} has discrete states")

    def with_params(self, state: Any, params: Any) -> Any:
        """The state with these parameters, their optimiser's state and empty statistics."""
        shape = state.spec.observation.shape
        return state.replace(
            params=params,
            opt_state=self.optimizer_at(state).init(params),
            obs_moments=Moments.empty(shape) if self.normalize_observations else None,
            reward_scale=RewardScale.empty(self.num_envs) if self.normalize_rewards else None,
        )

    def optimizer_at(self, state: Any) -> Optimizer:
        """The optimiser, with the learning rate that is due now."""
        rate = value_at(self.learning_rate, state.steps_learned)
        return Optimizer(self.optimizer, rate, self.max_grad_norm)

    def descend(self, state: Any, grads: Any, loss: Loss | None = None) -> Any:
        """The state after one optimiser step along `grads`, the gradient of `loss`."""
        optimizer = self.optimizer_at(state)
        params, opt_state = optimizer.step(state.params, state.opt_state, grads, loss)
        return state.replace(params=params, opt_state=opt_state)

    def critic(self, spec: Spec, outputs: int = 1) -> Network:
        """The torso with a head of `outputs` values."""
        return Network(self.network, spec.observation, outputs)

    def normalized(self, state: Any, obs: jax.Array) -> jax.Array:
        """Observations as the network takes them."""
        return obs if state.obs_moments is None else state.obs_moments.normalize(obs)

    def scaled(self, state: Any, reward: jax.Array) -> jax.Array:
        """Rewards as the learner takes them."""
        return reward if state.reward_scale is None else state.reward_scale.normalize(reward)

    def observe(self, state: Any, batch: Transition) -> Any:
        """The state with the batch taken into the running statistics."""
        if state.obs_moments is not None:
            state = state.replace(obs_moments=state.obs_moments.update(batch.obs, batch.valid))
        if state.reward_scale is not None:
            scale = state.reward_scale.update(batch.reward, batch.done, self.gamma, batch.valid)
            state = state.replace(reward_scale=scale)
        return state

    def prepare(self, state: Any, batch: Transition) -> tuple[Any, Transition]:
        """Update the statistics, and normalise a batch for learning on it at once.

        Observations use the statistics that the policy acted with, so that its log-probabilities
        still hold. Rewards use the new ones, so that the first batch is scaled too.
        """
        obs, next_obs = (self.normalized(state, x) for x in (batch.obs, batch.next_obs))
        state = self.observe(state, batch)
        reward = self.scaled(state, batch.reward)
        return state, batch.replace(obs=obs, next_obs=next_obs, reward=reward)

    def rates(self, state: Any) -> Metrics:
        rates = super().rates(state)
        if is_finished(self.optimizer):
            del rates["learning_rate"]  # a finished optimiser brings its own
        return rates


class PolicyLearner(GradientLearner):
    """Learns a softmax or Gaussian policy, whose parameters are `state.params["actor"]`."""

    not_in_update: ClassVar[dict[str, str]] = OVERRIDE_ACTOR

    std: Annotated[str, checks.one_of("learned", "fixed", "state")] = "learned"
    init_std: Positive = 0.5

    def actor(self, spec: Spec) -> PolicyNetwork:
        """The policy as a function of its parameters and normalised observations."""
        return PolicyNetwork(self.network, spec, self.std, self.init_std)

    def policy(self, state: Any, obs: Any) -> Distribution:
        return self.actor(state.spec)(state.params["actor"], self.normalized(state, obs))

    def gradient(self, state: Any, episodes: Transition) -> Any:
        """The estimate of ∇J from whole episodes, shaped as the actor's parameters.

        Nothing learns meanwhile. This is what `gradient_diagnostics` measures.
        """
        raise InputError(f"{self.name} has no gradient method; give an estimator")


class CriticLearner(PolicyLearner):
    """Gives each entry of `state.params` an optimiser; all but the actor are critics.

    Critics have the actor's kind of network unless `critic_network` is given.
    """

    critic_network: OptionalTorso = None
    critic_learning_rate: Rate = 1e-2

    @property
    def critic_torso(self) -> Any:
        return self.network if self.critic_network is None else self.critic_network

    def critic(self, spec: Spec, outputs: int = 1) -> Network:
        return Network(self.critic_torso, spec.observation, outputs)

    def with_params(self, state: Any, params: Any) -> Any:
        opt_state = {name: self.optimizer_at(state).init(part) for name, part in params.items()}
        return super().with_params(state, params).replace(opt_state=opt_state)

    def descend(self, state: Any, grads: Any, loss: Loss | None = None) -> Any:
        """The state after one optimiser step for each entry of `grads`. They share no `loss`."""
        params, opt_state = dict(state.params), dict(state.opt_state)
        for name, grad in grads.items():
            rate = self.learning_rate if name == "actor" else self.critic_learning_rate
            due = value_at(rate, state.steps_learned)
            optimizer = self.optimizer_at(state)._replace(learning_rate=due)
            params[name], opt_state[name] = optimizer.step(params[name], opt_state[name], grad)
        return state.replace(params=params, opt_state=opt_state)

    def rates(self, state: Any) -> Metrics:
        rates = super().rates(state)
        if "learning_rate" not in rates:
            del rates["critic_learning_rate"]
        return rates
