"""Q-learning from parallel environments, with no replay and no target network."""

from typing import Any

import jax

from pgjax.algorithms.minibatches import MinibatchLearner
from pgjax.algorithms.value.deep import QNetworkLearner
from pgjax.core.checks import Fraction, OptionalPositive, Size
from pgjax.core.env import Env
from pgjax.core.keys import Key
from pgjax.core.schedules import Rate
from pgjax.core.state import Metrics
from pgjax.core.transition import Transition
from pgjax.experience.rollout import next_values
from pgjax.networks.torsos import MLP, Torso
from pgjax.ops.optimizers import OptimizerChoice
from pgjax.ops.returns import lambda_returns

_BLOCK = 128


class PQN(QNetworkLearner, MinibatchLearner, name="pqn"):
    """Parallelised Q-network (Gallici et al. 2025).

    Each rollout is used for `num_epochs` passes of shuffled minibatches, on loss(Q(s, a), G), with
    Peng's Q(λ) targets from the network that acted:

        G_t = r_t + γ [(1 − λ) max Q(s_{t+1}, ·) + λ G_{t+1}],  λ = `q_lambda`.

    Layer normalisation takes the place of a target network, so give `network` `layer_norm=True`.
    """

    network: Torso = MLP(activation="relu", layer_norm=True)
    learning_rate: Rate = 1e-3
    optimizer: OptimizerChoice = "radam"
    max_grad_norm: OptionalPositive = 10.0
    q_lambda: Fraction = 0.65
    num_envs: Size = 16
    num_steps: Size = 16
    num_epochs: Size = 2

    def setup(self, state: Any, key: Key, env: Env) -> Any:
        return self.with_params(state, self.initial_params(state.spec, key))

    def targets(self, state: Any, batch: Transition) -> jax.Array:
        """G `[time, envs]` for a batch that `prepare` has normalised."""

        def best(params: Any, obs: jax.Array) -> jax.Array:
            return self._q_values(params, state.spec, obs).max(-1)

        # In blocks of rows, a convolution's intermediate values stay in the cache.
        length, envs = batch.reward.shape
        rows = max(n for n in range(1, max(1, _BLOCK // envs) + 1) if length % n == 0)
        blocks = batch.obs.reshape(-1, rows, *batch.obs.shape[1:])
        value = jax.lax.map(lambda obs: best(state.params, obs), blocks)
        next_value = next_values(best, state.params, batch, value.reshape(length, envs))
        ends = batch.terminated, batch.cut
        return lambda_returns(
            batch.reward, next_value, *ends, self.gamma, self.q_lambda, hold=False
        )

    def update(self, state: Any, batch: Transition) -> tuple[Any, Metrics]:
        state, batch = self.prepare(state, batch)
        target, flat = self.targets(state, batch).ravel(), batch.flatten()
        samples = flat.obs, flat.action, target, flat.valid
        return self.epochs(lambda state, rows: self.regress(state, *rows), state, samples)
