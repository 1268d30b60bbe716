"""Least-squares temporal-difference learning."""

from typing import Any

import jax
import jax.numpy as jnp

from pgjax.algorithms.collecting import RolloutAlgorithm
from pgjax.algorithms.passive import OffPolicyLearner
from pgjax.algorithms.temporal import for_each
from pgjax.algorithms.value.linear import FeatureLearner, feature_count
from pgjax.core.checks import Fraction, Positive, Size
from pgjax.core.env import Env
from pgjax.core.keys import Key
from pgjax.core.state import Metrics, TrainState
from pgjax.core.transition import Transition
from pgjax.ops.sums import compensated_add, solve_with_ridge


class LSTDState(TrainState):
    matrix: Any = None
    vector: Any = None
    traces: Any = None
    excess: Any = None
    """What rounding has added to `[A b]`."""


class LSTD(FeatureLearner, OffPolicyLearner, RolloutAlgorithm, name="lstd"):
    """LSTD(λ) for a given policy, V = wᵀφ(s) (Bradtke and Barto 1996; Boyan 2002).

        z ← ρ (γλ z + φ(s)),  A += z (φ(s) − γ φ(s′))ᵀ,  b += z r,  w = (A + ridge · I)⁻¹ b

    It solves once a batch, which costs the cube of the number of features.
    """

    td_lambda: Fraction = 0.0
    ridge: Positive = 1e-3
    num_steps: Size = 100

    def setup(self, state: Any, key: Key, env: Env) -> LSTDState:
        count = feature_count(self.feature_map(state.spec), state.spec)
        vector, matrix, traces = (
            jnp.zeros((*rows, count), jnp.float32) for rows in ((), (count,), (self.num_envs,))
        )
        excess = jnp.zeros((count, count + 1), jnp.float32)
        return LSTDState.extend(
            state, params=vector, matrix=matrix, vector=vector, traces=traces, excess=excess
        )

    def _features(self, state: Any, obs: Any) -> jax.Array:
        return for_each(self.feature_map(state.spec), obs, state.spec)

    def value(self, state: Any, obs: Any) -> jax.Array:
        return (self._features(state, obs) * state.params).sum(-1)

    def update(self, state: Any, batch: Transition) -> tuple[Any, Metrics]:
        x, next_x = (self._features(state, obs) for obs in (batch.obs, batch.next_obs))
        valid = jnp.ones_like(batch.done) if batch.valid is None else batch.valid
        ratios = jnp.where(valid, self.ratio(state, batch), 0)

        def extend(trace: jax.Array, now: Any) -> tuple[jax.Array, jax.Array]:
            features, ratio, done, counts = now
            longer = ratio * (self.gamma * self.td_lambda * trace + features)
            return jnp.where(counts, jnp.where(done, 0, longer), trace), longer

        # Each column carries on the trace of its environment, unless the batch is another shape.
        goes_on = x.shape[1] == self.num_envs
        first = state.traces if goes_on else jnp.zeros_like(x[0])
        columns = (column[..., None] for column in (ratios, batch.done, valid))
        last, traces = jax.lax.scan(extend, first, (x, *columns))
        steps = x - jnp.where(batch.terminated[..., None], 0, self.gamma * next_x)
        rows = jnp.concatenate([steps, batch.reward[..., None]], -1)
        fresh = jnp.einsum("tni,tnj->ij", traces, rows, precision="highest")
        system = jnp.column_stack([state.matrix, state.vector])
        system, excess = compensated_add(system, state.excess, fresh)
        matrix, vector = system[:, :-1], system[:, -1]
        weights = solve_with_ridge(matrix, vector, self.ridge)
        errors = batch.reward - (steps * weights).sum(-1)
        state = state.replace(params=weights, matrix=matrix, vector=vector, excess=excess)
        state = state.replace(traces=last) if goes_on else state
        return state, {"td_error": jnp.abs(errors).mean(where=valid)}
