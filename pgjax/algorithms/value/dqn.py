"""Deep Q-learning."""

from typing import Annotated, Any

import jax
import jax.numpy as jnp
import optax

from pgjax.algorithms.collecting import RolloutAlgorithm
from pgjax.algorithms.greedy import ActionValueLearner
from pgjax.algorithms.neural import GradientLearner
from pgjax.core import checks
from pgjax.core.checks import Fraction, NonNegative, Positive, Size
from pgjax.core.env import Env
from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.schedules import LinearSchedule, Probability, Rate
from pgjax.core.spec import Spec
from pgjax.core.state import Metrics, TrainState
from pgjax.core.transition import Transition
from pgjax.experience.replay import Replay
from pgjax.networks.torsos import MLP, Torso
from pgjax.ops.distributions import select
from pgjax.ops.losses import VALUE_LOSSES
from pgjax.ops.returns import td_target


class DQNState(TrainState):
    target_params: Any = None
    replay: Any = None
    seen: Any = 0.0
    """Transitions given to `update`, until `learning_starts` is reached."""
    since_sync: Any = 0.0
    """Transitions given to `update` since the target network was last due."""


class DQN(ActionValueLearner, GradientLearner, RolloutAlgorithm, name="dqn"):
    """Deep Q-network (Mnih et al. 2015).

    Once `learning_starts` steps are stored, each iteration takes `num_updates` gradient steps on

        loss(Q(s, a), r + γ Q⁻(s′, a*)),  a* = argmax Q⁻(s′, ·),

    over replayed batches. Q⁻ moves a share `tau` of the way to Q every `target_update_period`
    environment steps. `double` takes a* from Q (van Hasselt et al. 2016), and `dueling` makes
    Q = V + A − mean A (Wang et al. 2016).
    """

    network: Torso = MLP(activation="relu")
    learning_rate: Rate = 1e-3
    loss: Annotated[Any, checks.one_of(*VALUE_LOSSES, or_function=True)] = "squared"
    epsilon: Probability = LinearSchedule(1.0, 0.05, 20_000)
    double: bool = True
    dueling: bool = False
    buffer_size: Size = 50_000
    batch_size: Size = 64
    learning_starts: NonNegative = 1000.0
    num_updates: Size = 1
    target_update_period: Positive = 500.0
    tau: Fraction = 1.0
    num_envs: Size = 8

    def validate(self) -> None:
        super().validate()
        if self.buffer_size < self.steps_per_iteration():
            raise InputError(
                f"buffer_size={self.buffer_size} cannot hold one iteration's "
                f"num_envs × num_steps = {self.steps_per_iteration()} steps"
            )

    def setup(self, state: Any, key: Key, env: Env) -> DQNState:
        params = self.critic(state.spec, state.spec.num_actions + self.dueling).init(key)
        replay = Replay.empty(state.spec, self.buffer_size)
        return DQNState.extend(self.with_params(state, params), target_params=params, replay=replay)

    def q_values(self, state: Any, obs: Any) -> jax.Array:
        return self._q_values(state.params, state.spec, self.normalized(state, obs))

    def _q_values(self, params: Any, spec: Spec, obs: jax.Array) -> jax.Array:
        out = self.critic(spec, spec.num_actions + self.dueling)(params, obs)
        if not self.dueling:
            return out
        value, advantage = out[..., :1], out[..., 1:]
        return value + advantage - advantage.mean(-1, keepdims=True)

    def targets(self, state: DQNState, batch: Transition) -> jax.Array:
        """r + γ Q⁻(s′, a*) for each transition."""
        next_obs = self.normalized(state, batch.next_obs)
        next_q = self._q_values(state.target_params, state.spec, next_obs)
        judge = self._q_values(state.params, state.spec, next_obs) if self.double else next_q
        next_value = select(next_q, jnp.argmax(judge, -1))
        return td_target(self.scaled(state, batch.reward), next_value, batch.terminated, self.gamma)

    def gradient_step(self, state: DQNState, batch: Transition) -> tuple[DQNState, Metrics]:
        """One optimiser step on `batch [B]`."""
        obs, target = self.normalized(state, batch.obs), self.targets(state, batch)
        loss = VALUE_LOSSES[self.loss] if isinstance(self.loss, str) else self.loss

        def objective(params: Any) -> tuple[jax.Array, Metrics]:
            q = select(self._q_values(params, state.spec, obs), batch.action)
            mean_loss = loss(q, target).mean()
            return mean_loss, {"value_loss": mean_loss, "q_value": q.mean()}

        grads, metrics = jax.grad(objective, has_aux=True)(state.params)
        return self.descend(state, grads), metrics

    def update(self, state: DQNState, batch: Transition) -> tuple[DQNState, Metrics]:
        count = batch.reward.size
        state, key = self.observe(state, batch).next_key()
        state = state.replace(replay=state.replay.add(batch.flatten()), seen=state.seen + count)

        # Only the parameters pass through the branch; the buffer would be copied if it did.
        def learn(learner: Any, key: Key) -> tuple[Any, Metrics]:
            current = state.replace(params=learner[0], opt_state=learner[1])
            new, metrics = self.gradient_step(current, state.replay.sample(key, self.batch_size))
            return (new.params, new.opt_state), metrics

        def learn_all(learner: Any) -> tuple[Any, Metrics]:
            learner, metrics = jax.lax.scan(learn, learner, jax.random.split(key, self.num_updates))
            return learner, jax.tree.map(jnp.mean, metrics)

        def wait(learner: Any) -> tuple[Any, Metrics]:
            return learner, dict.fromkeys(("value_loss", "q_value"), jnp.float32(jnp.nan))

        ready = state.seen >= self.learning_starts
        learner, metrics = jax.lax.cond(ready, learn_all, wait, (state.params, state.opt_state))

        since_sync = state.since_sync + count
        share = jnp.where(since_sync >= self.target_update_period, self.tau, 0.0)
        state = state.replace(
            params=learner[0],
            opt_state=learner[1],
            target_params=optax.incremental_update(learner[0], state.target_params, share),
            since_sync=since_sync % self.target_update_period,
        )
        return state, metrics
