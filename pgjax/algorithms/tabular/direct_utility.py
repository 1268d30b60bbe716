"""Monte Carlo prediction."""

from typing import Any

import jax
import jax.numpy as jnp

from pgjax.algorithms.collecting import EpisodeAlgorithm
from pgjax.algorithms.passive import PassiveLearner
from pgjax.algorithms.temporal import Estimator
from pgjax.algorithms.visits import VisitSchedule
from pgjax.core.env import Env
from pgjax.core.keys import Key
from pgjax.core.schedules import Probability
from pgjax.core.state import Metrics
from pgjax.core.transition import Transition
from pgjax.ops.returns import td_target
from pgjax.ops.rows import row, snapshot, with_row


class DirectUtility(PassiveLearner, Estimator, EpisodeAlgorithm, name="direct-utility"):
    """Direct utility estimation on `state.params [S]` (Widrow and Hoff 1960; Russell and Norvig).

        V(s_t) += α (G_t − V(s_t)),  G_t = r + γ G_{t+1}

    The default α, 1 / n, makes V the mean return. `first_visit` counts a state once an episode.
    An episode that is cut short is completed with V of its last successor.
    """

    learning_rate: Probability = VisitSchedule()
    first_visit: bool = False

    def setup(self, state: Any, key: Key, env: Env) -> Any:
        state = super().setup(state, key, env)
        # The number of the present episode, and of the last one to visit each state.
        stamps = jnp.uint32(1), jnp.zeros(state.spec.num_states, jnp.uint32)
        return state.replace(extra=stamps if self.first_visit else None)

    def value(self, state: Any, obs: Any) -> jax.Array:
        return self.estimates(state, obs)

    def update(self, state: Any, batch: Transition) -> tuple[Any, Metrics]:
        columns = jax.tree.map(lambda x: x.swapaxes(0, 1), batch)
        state, errors = jax.lax.scan(self._learn_column, state, columns)
        return state, {"return_error": errors.sum() / jnp.sum(batch.valid)}

    def _learn_column(self, state: Any, steps: Transition) -> tuple[Any, jax.Array]:
        # The loops stop at the last valid step, so that the time limit costs nothing.
        length = jnp.where(steps.valid, jnp.arange(1, len(steps.valid) + 1), 0).max()

        def step_at(t: jax.Array) -> tuple[Transition, jax.Array]:
            step = jax.tree.map(lambda x: row(x, t), steps)
            return step, step.done | (t + 1 == length) | ~row(steps.valid, t + 1)

        def look_back(done: jax.Array, returns: jax.Array) -> jax.Array:
            t = length - 1 - done
            step, is_last = step_at(t)
            later = jnp.where(
                is_last, snapshot(state.params, step.next_obs), snapshot(returns, t + 1)
            )
            total = td_target(step.reward, later, step.terminated, self.gamma, hold=False)
            return with_row(returns, t, total)

        returns = jax.lax.fori_loop(0, length, look_back, steps.reward)

        def learn(t: jax.Array, carry: tuple[Any, jax.Array]) -> tuple[Any, jax.Array]:
            (state, total), (step, is_last) = carry, step_at(t)
            counts = step.valid
            if self.first_visit:
                episode, seen_in = state.extra
                before = snapshot(seen_in, step.obs)
                counts &= before != episode
                seen_in = with_row(seen_in, step.obs, jnp.where(counts, episode, before))
                state = state.replace(extra=(episode + is_last, seen_in))
            error = row(returns, t) - snapshot(state.params, step.obs)
            state = self.nudged(state, step.obs, step.action, jnp.where(counts, error, 0))
            return self.visited(state, step, counts), total + jnp.abs(error) * step.valid

        return jax.lax.fori_loop(0, length, learn, (state, jnp.float32(0)))
