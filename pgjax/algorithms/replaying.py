"""What the learners from replayed experience share: the buffer, n-step returns and the loop."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from pgjax.algorithms.collecting import RolloutAlgorithm
from pgjax.algorithms.neural import GradientLearner
from pgjax.core.checks import NonNegative, Size
from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.schedules import Rate
from pgjax.core.state import Metrics, TrainState
from pgjax.core.transition import Transition
from pgjax.experience.replay import Replay
from pgjax.networks.torsos import MLP, Torso


class ReplayState(TrainState):
    target_params: Any = None
    replay: Any = None
    seen: Any = 0.0
    """Transitions given to `update`, until `learning_starts` is reached."""
    rewards: Any = None
    """While GAIL calls `update`, the function that replaces the stored rewards."""


class ReplayLearner(GradientLearner, RolloutAlgorithm):
    """Once `learning_starts` steps are stored, takes `num_updates` gradient steps an iteration.

    Targets are Σ_{k<m} γ^k r_{t+k} + γ^m V(s_{t+m}), where m is `n_step`, or less if the episode
    or the stored data ends sooner. Nothing corrects for the older policy that took those steps.
    """

    learned: ClassVar[tuple[str, ...]] = ("params", "opt_state")
    """The fields of the state that `gradient_step` changes."""
    reported: ClassVar[tuple[str, ...]] = ("value_loss", "q_value")
    """The metrics that `gradient_step` returns."""

    network: Torso = MLP(activation="relu")
    learning_rate: Rate = 1e-3
    buffer_size: Size = 50_000
    batch_size: Size = 64
    learning_starts: NonNegative = 1000.0
    num_updates: Size = 1
    n_step: Size = 1

    def validate(self) -> None:
        super().validate()
        for name in ("num_steps", "n_step"):
            if self.buffer_size < (needed := self.num_envs * getattr(self, name)):
                raise InputError(
                    f"buffer_size={self.buffer_size} cannot hold num_envs × {name} = {needed} steps"
                )

    def with_replay(self, state: Any, params: Any, target_params: Any) -> ReplayState:
        """The state with these parameters and an empty buffer."""
        replay = Replay.empty(state.spec, self.buffer_size)
        state = self.with_params(state, params)
        return ReplayState.extend(state, target_params=target_params, replay=replay)

    def replayed(self, state: Any, key: Key) -> tuple[Transition, Any]:
        """A normalised batch `[batch_size]` of m-step transitions, and γ^m for each."""
        discount: Any = self.gamma
        if self.n_step == 1:
            batch = state.replay.sample(key, self.batch_size, state.rewards)
            reward = self.scaled(state, batch.reward)
        else:
            batch, steps = state.replay.sample_ahead(
                key, self.batch_size, self.n_step, self.num_envs, state.rewards
            )
            powers = jnp.cumprod(jnp.full(self.n_step + 1, self.gamma, jnp.float32).at[0].set(1))
            reward, discount = powers[:-1] @ self.scaled(state, batch.reward), powers[steps]
        obs, next_obs = (self.normalized(state, x) for x in (batch.obs, batch.next_obs))
        return batch.replace(obs=obs, next_obs=next_obs, reward=reward), discount

    def gradient_step(
        self, state: Any, batch: Transition, discount: Any, key: Key
    ) -> tuple[Any, Metrics]:
        """One optimiser step on what `replayed` returned."""
        raise NotImplementedError

    def update(self, state: Any, batch: Transition) -> tuple[Any, Metrics]:
        if self.n_step > 1 and batch.reward.shape[1] != self.num_envs:
            raise InputError(
                f"the batch has shape {batch.reward.shape}, but n_step={self.n_step} follows each "
                f"environment through the buffer and needs [time, num_envs={self.num_envs}]"
            )
        if self.n_step > 1 and self.num_envs > 1 and batch.valid is not None:
            raise InputError(
                f"n_step={self.n_step} follows each environment through the buffer, which padding "
                "would put out of step; give batches without valid, or set num_envs=1"
            )
        state, key = self.observe(state, batch).next_key()
        replay, seen = state.replay.add(batch.flatten()), state.seen + batch.count
        state = state.replace(replay=replay, seen=seen)

        # Only the parameters pass through the branch; the buffer would be copied if it did.
        def learned(state: Any) -> dict[str, Any]:
            return {name: getattr(state, name) for name in self.learned}

        def learn(fields: Any, keys: Key) -> tuple[Any, Metrics]:
            current = state.replace(**fields)
            new, metrics = self.gradient_step(current, *self.replayed(current, keys[0]), keys[1])
            return learned(new), metrics

        def learn_all(fields: Any) -> tuple[Any, Metrics]:
            keys = jax.random.split(key, (self.num_updates, 2))
            fields, metrics = jax.lax.scan(learn, fields, keys)
            return fields, jax.tree.map(jnp.nanmean, metrics)

        def wait(fields: Any) -> tuple[Any, Metrics]:
            return fields, dict.fromkeys(self.reported, jnp.float32(jnp.nan))

        ready = state.seen >= jnp.maximum(self.learning_starts, 1)
        fields, metrics = jax.lax.cond(ready, learn_all, wait, learned(state))
        return state.replace(**fields), metrics
