"""Three ways to credit errors δ to the steps before them (Sutton and Barto, chapter 12).

Actors and critics learn alike: an output f, which is log π or a prediction, moves along

    Σ_t I_t ∇f_t Σ_k (γλ)^k δ_{t+k}   (forward view)   =   Σ_t δ_t e_t   (backward view),

with the trace e_t = γλ e_{t−1} + I_t ∇f_t and the interest I_t either γ^t or 1. A linear critic
may instead solve for the weights at which that sum is zero (least squares).
"""

import functools
from collections.abc import Callable, Mapping
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from pgjax.core import checks, schedules
from pgjax.core.errors import InputError
from pgjax.core.schedules import Scheduled, value_at
from pgjax.core.state import Metrics
from pgjax.core.transition import Transition
from pgjax.core.trees import Params, Scalar, Tree
from pgjax.experience.episodes import (
    count_episodes,
    fold_over_valid,
    map_over_valid,
    sum_over_valid,
    sums_ahead,
)
from pgjax.networks.torsos import Linear
from pgjax.ops import traces
from pgjax.ops.distributions import Distribution

"""A train state with the fields `traces`, `systems` and `average_reward`."""

ActorView = Annotated[str, checks.one_of("backward", "forward")]
"""One of "backward" and "forward"."""
CriticView = Annotated[str, checks.one_of("backward", "forward", "least-squares")]
"""One of "backward", "forward" and "least-squares"."""


def check_views(algo: Any) -> None:
    """Refuse fields of an actor-critic that do not go with its views."""
    if algo.critic_view == "least-squares":
        if not isinstance(algo.critic_network or algo.network, Linear):
            raise InputError("a least-squares critic needs critic_network=Linear(...)")
        schedules.probability("critic_learning_rate", algo.critic_learning_rate)
    elif algo.ridge is not None:
        raise InputError("ridge is for critic_view='least-squares'; set it to None")
    if not algo.actor_view == algo.critic_view == "backward" and algo.num_steps != 1:
        raise InputError("num_steps is for backward views only; these take whole episodes")


def shaped_reward(
    step: Transition, policy: Distribution, entropy_coef: Scalar, average_reward: jax.Array | None
) -> jax.Array:
    """r − r̄ + c (−log π(a|s) − H(π)).

    The bonus has mean zero, so values keep their meaning, and its mean product with ∇log π is ∇H.
    """
    reward = step.reward + entropy_coef * (-policy.log_prob(step.action) - policy.entropy())
    return reward if average_reward is None else reward - average_reward


class Learner(NamedTuple):
    """An actor or a critic: one entry of `state.params`."""

    output: Callable[[Any, Transition], jax.Array]
    """f(state, step)."""
    view: str
    """"backward" learns after every step, "forward" and "least-squares" after whole episodes."""
    trace_decay: Scalar | None
    """λ, or None for one-step learning."""
    discounted: bool = False
    """Whether the interest is γ^t."""


class TimeScales(NamedTuple):
    """Lets each of an actor-critic's learners follow its errors in its own view."""

    learners: Mapping[str, Learner]
    """By their entry in `state.params`. They include "actor" and "critic"."""
    errors: Callable[[Any, Transition], dict[str, jax.Array]]
    """Each learner's δ, from the state and the steps."""
    descend: Callable[[Any, Params], Any]
    """The state after an optimiser step along the gradients of some of the learners."""
    gamma: Scalar
    """γ, which is 1 for the average reward."""
    critic_learning_rate: Scheduled
    """For least squares, the weight of the newest batch against those before it."""
    ridge: Scalar | None
    """For least squares, what is added to A's diagonal."""
    reward_learning_rate: Scalar | None
    """The step size of the average reward r̄, if there is one."""

    def initial_fields(self, params: Params, num_envs: int) -> dict[str, Tree]:
        """The state's `traces`, `systems` and `average_reward` before any experience."""
        sizes = {name: ravel_pytree(params[name])[0].size for name in self._with("least-squares")}
        return {
            "traces": {k: self._empty_trace(k, params, num_envs) for k in self._with("backward")},
            "systems": {k: jnp.zeros((n, n + 1), jnp.float32) for k, n in sizes.items()},
            "average_reward": None if self.reward_learning_rate is None else jnp.float32(0),
        }

    def learn(self, state: Tree, batch: Transition) -> tuple[Tree, Metrics]:
        """The state after every learner has gone through `batch [T, N]`."""
        batch = batch.with_valid()
        if len(self._with("backward")) == len(self.learners):
            state, totals = self._learn_backward(state, batch)
        else:
            # Errors come first: a critic fitted to these episodes would bias the actor.
            errors = self._frozen_errors(state, batch)
            totals = _totals(errors["critic"], batch.valid)
            grads = {k: self._forward(state, k, errors[k], batch) for k in self._with("forward")}
            if state.traces:
                state, _ = self._learn_backward(state, batch)
            state = self.descend(self._solve(state, batch), grads)
        steps = batch.valid.sum()
        error, size = totals / jnp.maximum(steps, 1)
        if self.reward_learning_rate is None:
            return state, {"td_error": size}
        # r̄ += α δ, compounded over the steps of one environment.
        share = 1 - (1 - self.reward_learning_rate) ** jnp.float32(steps / batch.valid.shape[1])
        state = state.replace(average_reward=state.average_reward + share * error)
        return state, {"td_error": size, "average_reward": state.average_reward}

    def gradient(self, state: Tree, episodes: Transition) -> Params:
        """The actor's direction for a mean one of the `episodes`, while nothing learns."""
        batch = episodes.with_valid()
        errors, width = self._frozen_errors(state, batch)["actor"], batch.valid.shape[1]
        count = count_episodes(batch)

        def accumulate(carry: Tree, now: tuple[Transition, jax.Array]) -> Tree:
            grads, trace = self._backward(state, "actor", carry[1], now[1], now[0])
            return jax.tree.map(lambda total, x: total + x * width / count, carry[0], grads), trace

        if self.learners["actor"].view == "forward":
            grads = self._forward(state, "actor", errors, batch)
        else:
            zeros = jax.tree.map(jnp.zeros_like, state.params["actor"])
            start = zeros, self._empty_trace("actor", state.params, width)
            grads, _ = _each_step(accumulate, start, (batch, errors), batch.valid)
        scale = 1.0 if self.reward_learning_rate is None else count / batch.valid.sum()
        return jax.tree.map(lambda x: -scale * x, grads)

    def _with(self, view: str) -> list[str]:
        return [name for name, learner in self.learners.items() if learner.view == view]

    def _decay(self, name: str) -> Scalar | None:
        decay = self.learners[name].trace_decay
        return None if decay is None else self.gamma * decay

    def _interest(self, name: str, step: Transition) -> Scalar:
        is_discounted = self.learners[name].discounted and self.reward_learning_rate is None
        return self.gamma**step.time if is_discounted else 1.0

    def _output(self, state: Tree, name: str, weights: Params, step: Transition) -> jax.Array:
        return self.learners[name].output(_with_weights(state, name, weights), step)

    def _empty_trace(self, name: str, params: Params, count: int) -> Tree:
        if self._decay(name) is None:
            return None
        return jax.tree.map(lambda x: jnp.zeros((count, *x.shape), x.dtype), params[name])

    def _frozen_errors(self, state: Tree, batch: Transition) -> dict[str, jax.Array]:
        return map_over_valid(functools.partial(self.errors, state), batch, batch.valid)

    def _slope(self, state: Tree, name: str, step: Transition, errors: jax.Array) -> Params:
        """−Σ I δ ∇f over the steps."""
        scale = errors * self._interest(name, step)
        return jax.grad(lambda w: -jnp.sum(scale * self._output(state, name, w, step)))(
            state.params[name]
        )

    def _forward(self, state: Tree, name: str, errors: jax.Array, batch: Transition) -> Params:
        """The loss's gradient for a mean episode of `batch`, given its `errors [T, N]`."""
        if (decay := self._decay(name)) is not None:
            errors = sums_ahead(errors, decay, batch)

        def block_gradient(block: tuple[Transition, jax.Array], valid: jax.Array) -> Params:
            return self._slope(state, name, block[0], jnp.where(valid, block[1], 0))

        total = sum_over_valid(block_gradient, (batch, errors), batch.valid)
        return jax.tree.map(lambda x: x / count_episodes(batch), total)

    def _backward(
        self, state: Tree, name: str, trace: Tree, errors: jax.Array, step: Transition
    ) -> tuple[Params, Tree]:
        """The loss's gradient for one step, as a mean over the environments, and the next trace."""
        share, decay = jnp.where(step.valid, errors, 0) / len(errors), self._decay(name)
        if decay is None:
            return self._slope(state, name, step, share), None

        def advance(trace: Tree, step: Transition, share: jax.Array) -> tuple[Params, Tree]:
            fresh = jax.grad(lambda w: self._output(state, name, w, step))(state.params[name])
            interest = self._interest(name, step)
            longer = jax.tree.map(
                lambda e, x: traces.accumulating_trace(
                    e, jnp.where(step.valid, x, 0), decay, interest
                ),
                trace,
                fresh,
            )
            kept = jax.tree.map(
                lambda e, x: traces.carried_trace(e, x, step.done, step.valid), trace, longer
            )
            return jax.tree.map(lambda e: -share * e, longer), kept

        grads, trace = jax.vmap(advance)(trace, step, share)
        return jax.tree.map(lambda x: x.sum(0), grads), trace

    def _learn_backward(self, state: Tree, batch: Transition) -> tuple[Tree, jax.Array]:
        """Learn step by step. Also returns the sums of the critic's δ and |δ|."""

        def learn(carry: tuple[Tree, jax.Array], step: Transition) -> tuple[Tree, jax.Array]:
            state, totals = carry
            errors, grads, later = self.errors(state, step), {}, {}
            for name in self._with("backward"):
                grads[name], later[name] = self._backward(
                    state, name, state.traces[name], errors[name], step
                )
            state = self.descend(state.replace(traces=later), grads)
            return state, totals + _totals(errors["critic"], step.valid)

        start = (
            state.replace(traces=traces.traces_for(state.traces, batch)),
            jnp.zeros(2, jnp.float32),
        )
        new, totals = _each_step(learn, start, batch, batch.valid)
        return new.replace(traces=traces.traces_after(state.traces, new.traces)), totals

    def _solve(self, state: Tree, batch: Transition) -> Tree:
        share = value_at(self.critic_learning_rate, state.steps_learned)
        params, systems = dict(state.params), {}
        for name in self._with("least-squares"):
            systems[name] = (1 - share) * state.systems[name] + share * self._system(
                state, name, batch
            )
            params[name] = ravel_pytree(params[name])[1](
                traces.lstd_weights(systems[name], self.ridge)
            )
        return state.replace(params=params, systems=systems)

    def _system(self, state: Tree, name: str, batch: Transition) -> jax.Array:
        """The batch's mean `[A b]`, for an output and an error that are linear in the weights."""
        flat, unravel = ravel_pytree(state.params[name])
        zeros, decay = jnp.zeros_like(flat), self._decay(name)

        def linearize(step: Transition) -> tuple[jax.Array, ...]:
            def error(weights: jax.Array) -> jax.Array:
                return self.errors(_with_weights(state, name, unravel(weights)), step)[name]

            features = jax.grad(lambda w: self._output(state, name, unravel(w), step))(zeros)
            reward, slope = jax.value_and_grad(error)(zeros)
            return self._interest(name, step) * features, -slope, reward

        def add_block(carry: Tree, block: Transition, mask: jax.Array, _: jax.Array) -> Tree:
            x, differences, reward = jax.vmap(jax.vmap(linearize))(block)
            block = block.replace(reward=reward, valid=mask)
            system, trace = traces.lstd_system(
                carry[1], x, differences, block, 0.0 if decay is None else decay
            )
            return carry[0] + system, trace

        start = (
            jnp.zeros_like(state.systems[name]),
            jnp.zeros((batch.valid.shape[1], flat.size), flat.dtype),
        )
        return fold_over_valid(add_block, start, batch, batch.valid)[0] / jnp.maximum(
            batch.count, 1
        )


def _with_weights(state: Tree, name: str, weights: Params) -> Tree:
    return state.replace(params=state.params | {name: weights})


def _totals(errors: jax.Array, valid: jax.Array) -> jax.Array:
    return jnp.stack([errors.sum(where=valid), jnp.abs(errors).sum(where=valid)])


def _each_step[Carry](
    function: Callable[[Carry, Tree], Carry], carry: Carry, rows: Tree, valid: jax.Array
) -> Carry:
    """Fold `function(carry, row)` over time, up to the end of the longest episode."""

    def visit(carry: Carry, block: Tree, *_: jax.Array) -> Carry:
        return function(carry, jax.tree.map(lambda x: x[0], block))

    if len(valid) == 1:
        return visit(carry, rows)
    return fold_over_valid(visit, carry, rows, valid, size=1)
