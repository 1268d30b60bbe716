"""Temporal-difference learning, one transition at a time, on a table or on linear features."""

import functools
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp

from pgjax.algorithms.collecting import RolloutAlgorithm
from pgjax.algorithms.visits import VisitCounter, VisitSchedule
from pgjax.core import checks
from pgjax.core.checks import Finite, OptionalFraction
from pgjax.core.env import Env
from pgjax.core.keys import Key
from pgjax.core.schedules import Probability, value_at
from pgjax.core.spec import Discrete, Spec, batch_shape
from pgjax.core.state import Metrics, TrainState
from pgjax.core.transition import Transition, flattened
from pgjax.networks.bases import Basis, Table
from pgjax.ops.returns import td_target
from pgjax.ops.rows import row, snapshot, with_row
from pgjax.ops.traces import TRACES, true_online_change


class TableState(TrainState):
    """`params` holds the values or their weights. A learner leaves what it lacks as None."""

    visits: Any = None
    traces: Any = None
    average_reward: Any = None
    model: Any = None
    extra: Any = None
    """What only one algorithm keeps."""


def in_order(
    learn: Callable[..., tuple[Any, Any]], state: Any, batch: Transition, *others: Any
) -> tuple[Any, Any]:
    """Apply `learn(state, step, *others) -> (state, numbers)` to each valid step in turn.

    Returns the state and the mean size of the numbers.
    """

    def one(state: Any, inputs: Any) -> tuple[Any, Any]:
        if batch.valid is None:
            return learn(state, *inputs)
        nothing = jnp.zeros_like(jax.eval_shape(learn, state, *inputs)[1])
        return jax.lax.cond(inputs[0].valid, learn, lambda s, *_: (s, nothing), state, *inputs)

    steps = flattened((batch, *others))
    state, numbers = jax.lax.scan(one, state, steps)
    return state, jnp.abs(numbers).sum(0) / batch.count


def for_each(function: Callable[[Any], jax.Array], obs: Any, spec: Spec) -> jax.Array:
    """`function` of one observation, applied to any batch of them."""
    batch = batch_shape("obs", obs, spec.observation)
    flat = jnp.reshape(obs, (-1, *spec.observation.shape))
    # A slice is cheaper than the gather that `vmap` would make of it.
    out = function(flat[0])[None] if len(flat) == 1 else jax.vmap(function)(flat)
    return out.reshape(*batch, *out.shape[1:])


class Estimator(VisitCounter):
    """Moves V(s), or Q(s, a), a share `learning_rate` of the way to a target."""

    observation_spaces = (Discrete,)

    learning_rate: Probability = 0.1
    initial_value: Finite = 0.0

    def outputs(self, spec: Spec) -> tuple[int, ...]:
        """`()` for state values, and `(A,)` for action values."""
        return ()

    def basis(self, spec: Spec) -> Basis:
        """How values follow from `state.params`."""
        return Table((spec.num_states, *self.outputs(spec)))

    def initial_params(self, shape: tuple[int, ...]) -> jax.Array:
        """The weights before any learning."""
        return jnp.full(shape, self.initial_value, jnp.float32)

    def setup(self, state: Any, key: Key, env: Env) -> TableState:
        params = self.initial_params(self.basis(state.spec).shape)
        visits = self.no_visits(state, *self.outputs(state.spec))
        return TableState.extend(state, params=params, visits=visits)

    def estimates(self, state: Any, obs: Any) -> jax.Array:
        """The outputs at one observation or a batch."""
        return for_each(
            functools.partial(self.basis(state.spec).read, state.params), obs, state.spec
        )

    def entry(self, spec: Spec, action: Any) -> jax.Array:
        """The mask of the output that an action's step is about."""
        outputs = self.outputs(spec)
        return action == jnp.arange(outputs[0]) if outputs else jnp.bool(True)

    def estimate(self, state: Any, obs: Any, action: Any) -> jax.Array:
        """V(obs) or Q(obs, action)."""
        return jnp.where(self.entry(state.spec, action), self.estimates(state, obs), 0).sum()

    def rate(self, state: Any, obs: Any, action: Any) -> jax.Array:
        """The step size for this entry."""
        if not isinstance(self.learning_rate, VisitSchedule):
            return value_at(self.learning_rate, state.steps_learned)
        visits = snapshot(state.visits, obs) * self.entry(state.spec, action)
        return self.learning_rate.after(visits.sum())

    def nudged(self, state: Any, obs: Any, action: Any, error: jax.Array) -> Any:
        """w += α · error · ∇ estimate."""
        amounts = jnp.where(
            self.entry(state.spec, action), self.rate(state, obs, action) * error, 0
        )
        return state.replace(params=self.basis(state.spec).add(state.params, obs, amounts))


class TDLearner(Estimator, RolloutAlgorithm):
    """The one-step update. A subclass says what the successor is worth."""

    def next_value(self, state: Any, step: Transition) -> jax.Array:
        """What `step.next_obs` is worth."""
        return self.estimates(state, step.next_obs)

    def error(self, state: Any, step: Transition) -> jax.Array:
        """δ = r + γ · next value − estimate."""
        later = self.next_value(state, step)
        target = td_target(step.reward, later, step.terminated, self.gamma, hold=False)
        return target - self.estimate(state, step.obs, step.action)

    def learn(self, state: Any, step: Transition) -> tuple[Any, jax.Array]:
        """Learn from one transition; also return its TD error."""
        error = self.error(state, step)
        state = self.nudged(state, step.obs, step.action, error)
        return self.visited(state, step), error

    def update(self, state: Any, batch: Transition) -> tuple[Any, Metrics]:
        state, error = in_order(self.learn, state, batch)
        return state, {"td_error": error}


class Traces(NamedTuple):
    """For each environment: its trace, and its present state's value before the last update."""

    eligibility: jax.Array
    old_value: jax.Array


class TraceLearner(TDLearner):
    """TD(λ) if `td_lambda` is given. A step with traces costs as much as the weights are many."""

    td_lambda: OptionalFraction = None
    traces: Annotated[str, checks.one_of(*TRACES)] = "accumulating"

    def setup(self, state: Any, key: Key, env: Env) -> TableState:
        state = super().setup(state, key, env)
        return state.replace(traces=self._no_traces(state, self.num_envs))

    def _no_traces(self, state: Any, count: int) -> Traces | None:
        if self.td_lambda is None:
            return None
        shape = count, *state.params.shape
        return Traces(jnp.zeros(shape, jnp.float32), jnp.zeros(count, jnp.float32))

    def ratio(self, state: Any, step: Transition) -> Any:
        """The importance of the step."""
        return 1.0

    def update(self, state: Any, batch: Transition) -> tuple[Any, Metrics]:
        # Each column carries on the trace of its environment, unless the batch is another shape.
        width, kept = batch.reward.shape[1], state.traces
        if width != self.num_envs:
            state = state.replace(traces=self._no_traces(state, width))
        columns = jnp.broadcast_to(jnp.arange(width), batch.reward.shape)
        state, error = in_order(self._learn, state, batch, columns)
        state = state if width == self.num_envs else state.replace(traces=kept)
        return state, {"td_error": error}

    def _learn(self, state: Any, step: Transition, column: jax.Array) -> tuple[Any, jax.Array]:
        error, ratio = self.error(state, step), self.ratio(state, step)
        if self.td_lambda is None:
            state = self.nudged(state, step.obs, step.action, ratio * error)
        else:
            state = self._follow_trace(state, step, column, error, ratio)
        return self.after_step(self.visited(state, step), error), error

    def after_step(self, state: Any, error: jax.Array) -> Any:
        """Whatever else learns from the TD error."""
        return state

    def _follow_trace(
        self, state: Any, step: Transition, column: jax.Array, error: jax.Array, ratio: Any
    ) -> Any:
        assert self.td_lambda is not None
        trace, old_value = (row(x, column) for x in state.traces)
        rate, entry = self.rate(state, step.obs, step.action), self.entry(state.spec, step.action)
        x = self.basis(state.spec).add(jnp.zeros_like(trace), step.obs, entry.astype(trace.dtype))
        trace = ratio * TRACES[self.traces](trace, x, self.gamma * self.td_lambda, rate)
        change = error * trace
        if self.traces == "true-online":
            drift = self.estimate(state, step.obs, step.action) - old_value
            change = true_online_change(trace, x, error, drift, rate)
        carried = (jnp.where(step.done, 0, x) for x in (trace, self.next_value(state, step)))
        traces = Traces(*map(with_row, state.traces, (column, column), carried))
        return state.replace(params=state.params + change, traces=traces)
