"""What the textbook actor-critics share: time scales for each learner, and average reward."""

import functools
from typing import Annotated, Any

import jax
import jax.numpy as jnp

from pgjax.algorithms.actor_critic import views
from pgjax.algorithms.actor_critic.critics import Critic
from pgjax.algorithms.actor_critic.views import Learner
from pgjax.algorithms.base import play_agent
from pgjax.algorithms.collecting import RolloutAlgorithm, counted
from pgjax.algorithms.neural import CriticLearner
from pgjax.core import checks, schedules
from pgjax.core.checks import NonNegative, OptionalFraction, OptionalPositive
from pgjax.core.env import Env
from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.schedules import Rate, value_at
from pgjax.core.state import Metrics, TrainState
from pgjax.core.transition import Transition, conform, inert
from pgjax.experience.episodes import count_episodes, fold_over_valid, map_over_valid
from pgjax.networks.torsos import MLP, Linear, Torso

ActorView = Annotated[str, checks.one_of("backward", "forward")]
CriticView = Annotated[str, checks.one_of("backward", "forward", "least-squares")]
Errors = dict[str, jax.Array]


class ActorCriticState(TrainState):
    traces: Any = None
    """The eligibility traces `[envs, ...]` of each learner with the backward view."""
    systems: Any = None
    """`[A b]` of each least-squares critic."""
    average_reward: Any = None


class ActorCritic(CriticLearner, RolloutAlgorithm):
    """A subclass writes `critics`, and `advantage`, which weights the actor's score.

    The "backward" view learns after every step, with traces if its λ is set. The "forward" view
    learns once a batch of whole episodes, from λ-returns; λ = 1 is Monte Carlo. A "least-squares"
    critic solves LSTD(λ) after each such batch, which gets the weight `critic_learning_rate`
    against those before it. `reward_learning_rate` is the step size of r̄ and selects the form for
    continuing tasks, in which r − r̄ replaces r and γ is 1.
    """

    network: Torso = MLP((32,))
    learning_rate: Rate = 3e-4
    critic_learning_rate: Rate = 3e-3
    actor_view: ActorView = "backward"
    critic_view: CriticView = "backward"
    critic_lambda: OptionalFraction = None
    ridge: OptionalPositive = None
    reward_learning_rate: OptionalFraction = None
    entropy_coef: NonNegative = 0.0
    discount_gradient: bool = True

    def critics(self, state: Any) -> dict[str, Critic]:
        """The critics, by their entry in `state.params`. One is called "critic"."""
        raise NotImplementedError

    def advantage(self, state: Any, step: Transition, errors: Errors) -> jax.Array:
        """The weight of each step's score, given each critic's TD error."""
        raise NotImplementedError

    def validate(self) -> None:
        super().validate()
        if self.critic_view == "least-squares":
            if not isinstance(self.critic_torso, Linear):
                raise InputError("a least-squares critic needs critic_network=Linear(...)")
            schedules.probability("critic_learning_rate", self.critic_learning_rate)
        elif self.ridge is not None:
            raise InputError("ridge is for critic_view='least-squares'; set it to None")
        if not self.is_online and self.num_steps != 1:
            raise InputError("num_steps is for backward views only; these take whole episodes")

    @property
    def is_online(self) -> bool:
        """Whether everything learns step by step, so that no one waits for an episode's end."""
        return self.actor_view == self.critic_view == "backward"

    @property
    def maximizes(self) -> str:
        return "start_value" if self.reward_learning_rate is None else "average_reward"

    @property
    def discount(self) -> Any:
        return self.gamma if self.reward_learning_rate is None else 1.0

    def decay(self, lambda_: Any) -> Any:
        """γλ, or None without a λ."""
        return None if lambda_ is None else self.discount * lambda_

    def learners(self, state: Any) -> dict[str, Learner]:
        """The actor and the critics, by their entry in `state.params`."""

        def log_prob(weights: Any, step: Transition) -> jax.Array:
            return self.actor(state.spec)(weights, step.obs).log_prob(step.action)

        discounted = self.discount_gradient and self.reward_learning_rate is None
        actor = Learner(state.params["actor"], log_prob, None, self.gamma if discounted else None)
        return {"actor": actor} | {
            name: Learner(state.params[name], critic.predict, self.decay(self.critic_lambda), None)
            for name, critic in self.critics(state).items()
        }

    def _with_view(self, state: Any, view: str) -> dict[str, Learner]:
        return {
            name: learner
            for name, learner in self.learners(state).items()
            if view == (self.actor_view if name == "actor" else self.critic_view)
        }

    def _empty_traces(self, state: Any, count: int) -> dict[str, Any]:
        learners = self._with_view(state, "backward")
        return {name: learner.empty_trace(count) for name, learner in learners.items()}

    def setup(self, state: Any, key: Key, env: Env) -> Any:
        actor_key, critics_key = jax.random.split(key)
        actor = {"actor": self.actor(state.spec).init(actor_key)}
        critics = self.critics(state.replace(params=actor))
        keys = dict(zip(critics, jax.random.split(critics_key, len(critics)), strict=True))
        state = self.with_params(state, actor | {k: x.init(keys[k]) for k, x in critics.items()})
        solved = self._with_view(state, "least-squares")
        return ActorCriticState.extend(
            state,
            traces=self._empty_traces(state, self.num_envs),
            systems={name: views.empty_system(x.weights) for name, x in solved.items()},
            average_reward=None if self.reward_learning_rate is None else jnp.float32(0),
        )

    def begin(self, state: Any, env: Env) -> Any:
        return super().begin(state, env) if self.is_online else state

    def collect(self, state: Any, env: Env) -> tuple[Any, Transition]:
        if self.is_online:
            return super().collect(state, env)
        state, key = state.next_key()
        episodes = play_agent(self, state, env, key, self.num_envs, explore=True, record=True)
        return counted(state, episodes), episodes.batch

    def steps_per_iteration(self) -> Any:
        return super().steps_per_iteration() if self.is_online else None

    def check_batch(self, state: Any, batch: Any) -> Transition:
        batch = conform(batch, state.spec)
        valid = jnp.ones_like(batch.done) if batch.valid is None else batch.valid
        return batch.replace(time=batch.episode_time(), valid=valid)

    def value(self, state: Any, obs: Any) -> jax.Array:
        critic = self.critics(state)["critic"]
        return critic.value(state.params["critic"], self.normalized(state, obs))

    def td_error(self, state: Any, critic: Critic, weights: Any, step: Transition) -> jax.Array:
        """δ = r + γ V(s′) − the critic's prediction. The views hold it constant."""
        policy = self.actor(state.spec)(state.params["actor"], step.obs)
        # This has mean zero, so values keep their meaning, and its mean product with ψ is ∇H.
        surprise = -policy.log_prob(step.action) - policy.entropy()
        reward = step.reward + self.entropy_coef * surprise
        if state.average_reward is not None:
            reward -= state.average_reward
        later = jnp.where(step.terminated, 0, self.discount * critic.value(weights, step.next_obs))
        return reward + later - critic.predict(weights, step)

    def errors(self, state: Any, step: Transition) -> Errors:
        """What each learner's gradient is weighted by."""
        errors = {
            name: self.td_error(state, critic, state.params[name], step)
            for name, critic in self.critics(state).items()
        }
        return errors | {"actor": self.advantage(state, step, errors)}

    def _learn_from_step(self, state: Any, step: Transition) -> tuple[Any, Errors]:
        errors, grads, traces = self.errors(state, step), {}, {}
        for name, learner in self._with_view(state, "backward").items():
            trace = state.traces[name]
            grads[name], traces[name] = views.backward_view(learner, trace, errors[name], step)
        return self.descend(state.replace(traces=traces), grads), errors

    def _learn_backward(self, state: Any, batch: Transition) -> tuple[Any, jax.Array]:
        """Learn step by step. Also returns the sums of the critic's δ and |δ|."""
        kept, width = state.traces, batch.reward.shape[1]
        if width != self.num_envs:  # not the running episodes, whose traces must wait
            state = state.replace(traces=self._empty_traces(state, width))

        def learn(carry: Any, step: Transition) -> Any:
            state, errors = self._learn_from_step(carry[0], step)
            return state, carry[1] + _totals(errors["critic"], step.valid)

        state, totals = _each_step(learn, (state, jnp.zeros(2, jnp.float32)), batch, batch.valid)
        return state if width == self.num_envs else state.replace(traces=kept), totals

    def _solve_critics(self, state: Any, batch: Transition) -> Any:
        share, systems = value_at(self.critic_learning_rate, state.steps_learned), {}
        params = dict(state.params)
        for name, learner in self._with_view(state, "least-squares").items():
            error = functools.partial(self.td_error, state, self.critics(state)[name])
            fresh = views.least_squares_system(learner, error, batch)
            systems[name] = (1 - share) * state.systems[name] + share * fresh
            params[name] = views.solve_system(systems[name], learner.weights, self.ridge)
        return state.replace(params=params, systems=systems)

    def _frozen_errors(self, state: Any, batch: Transition) -> Errors:
        return map_over_valid(functools.partial(self.errors, state), batch, batch.valid)

    def update(self, state: Any, batch: Transition) -> tuple[Any, Metrics]:
        state, batch = self.prepare(state, batch)
        if self.is_online:
            state, totals = self._learn_backward(state, batch)
        else:
            # Errors come first: a critic fitted to these episodes would bias the actor.
            errors = self._frozen_errors(state, batch)
            totals, forward = (
                _totals(errors["critic"], batch.valid),
                self._with_view(state, "forward"),
            )
            grads = {k: views.forward_view(x, errors[k], batch) for k, x in forward.items()}
            if state.traces:
                state, _ = self._learn_backward(state, batch)
            state = self.descend(self._solve_critics(state, batch), grads)
        steps = batch.valid.sum()
        error, size = totals / jnp.maximum(steps, 1)
        if self.reward_learning_rate is None:
            return state, {"td_error": size}
        # r̄ += α δ, compounded over the steps of one environment.
        share = 1 - (1 - self.reward_learning_rate) ** jnp.float32(steps / batch.valid.shape[1])
        state = state.replace(average_reward=state.average_reward + share * error)
        return state, {"td_error": size, "average_reward": state.average_reward}

    def gradient(self, state: Any, episodes: Transition) -> Any:
        _, batch = self.prepare(state, inert(self.check_batch(state, episodes), state.spec))
        actor, errors = self.learners(state)["actor"], self._frozen_errors(state, batch)["actor"]
        width, count = batch.valid.shape[1], count_episodes(batch)

        def accumulate(carry: Any, now: tuple[Transition, jax.Array]) -> Any:
            grads, trace = views.backward_view(actor, carry[1], now[1], now[0])
            return jax.tree.map(lambda total, x: total + x * width / count, carry[0], grads), trace

        if self.actor_view == "forward":
            grads = views.forward_view(actor, errors, batch)
        else:
            start = jax.tree.map(jnp.zeros_like, actor.weights), actor.empty_trace(width)
            grads, _ = _each_step(accumulate, start, (batch, errors), batch.valid)
        scale = 1.0 if self.reward_learning_rate is None else count / batch.valid.sum()
        return jax.tree.map(lambda x: -scale * x, grads)


def _totals(errors: jax.Array, valid: jax.Array) -> jax.Array:
    return jnp.stack([errors.sum(where=valid), jnp.abs(errors).sum(where=valid)])


def _each_step(function: Any, carry: Any, rows: Any, valid: jax.Array) -> Any:
    """Fold `function(carry, row)` over time, up to the end of the longest episode."""

    def visit(carry: Any, block: Any, *_: Any) -> Any:
        return function(carry, jax.tree.map(lambda x: x[0], block))

    if len(valid) == 1:
        return visit(carry, rows)
    return fold_over_valid(visit, carry, rows, valid, size=1)
