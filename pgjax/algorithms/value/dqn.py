"""Deep Q-learning."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from pgjax.algorithms.replaying import ReplayLearner, ReplayState
from pgjax.algorithms.value.deep import QNetworkLearner
from pgjax.core.checks import Fraction, Positive, Size
from pgjax.core.env import Env
from pgjax.core.keys import Key
from pgjax.core.state import Metrics
from pgjax.core.transition import Transition
from pgjax.ops.distributions import select
from pgjax.ops.returns import td_target


class DQNState(ReplayState):
    since_sync: Any = 0.0
    """Transitions given to `update` since the target network was last due."""


class DQN(QNetworkLearner, ReplayLearner, name="dqn"):
    """Deep Q-network (Mnih et al. 2015).

    Once `learning_starts` steps are stored, each iteration takes `num_updates` gradient steps on

        loss(Q(s, a), r + γ Q⁻(s′, a*)),  a* = argmax Q⁻(s′, ·),

    over replayed batches. Q⁻ moves a share `tau` of the way to Q every `target_update_period`
    environment steps. `double` takes a* from Q (van Hasselt et al. 2016), `dueling` makes
    Q = V + A − mean A (Wang et al. 2016), and `n_step` sums that many rewards before Q⁻.
    """

    double: bool = True
    target_update_period: Positive = 500.0
    tau: Fraction = 1.0
    num_envs: Size = 8

    def setup(self, state: Any, key: Key, env: Env) -> DQNState:
        params = self.initial_params(state.spec, key)
        return DQNState.extend(self.with_replay(state, params, params))

    def targets(self, state: DQNState, batch: Transition, discount: Any = None) -> jax.Array:
        """r + discount · Q⁻(s′, a*) for a normalised batch; the discount is γ unless given."""
        next_q = self._q_values(state.target_params, state.spec, batch.next_obs)
        judge = self._q_values(state.params, state.spec, batch.next_obs) if self.double else next_q
        next_value = select(next_q, jnp.argmax(judge, -1))
        discount = self.gamma if discount is None else discount
        return td_target(batch.reward, next_value, batch.terminated, discount, hold=False)

    def gradient_step(
        self, state: DQNState, batch: Transition, discount: Any, key: Key
    ) -> tuple[DQNState, Metrics]:
        return self.regress(state, batch.obs, batch.action, self.targets(state, batch, discount))

    def update(self, state: DQNState, batch: Transition) -> tuple[DQNState, Metrics]:
        state, metrics = super().update(state, batch)
        since_sync = state.since_sync + batch.count
        share = jnp.where(since_sync >= self.target_update_period, self.tau, 0.0)
        state = state.replace(
            target_params=optax.incremental_update(state.params, state.target_params, share),
            since_sync=since_sync % self.target_update_period,
        )
        return state, metrics
