"""What DQN and PQN share: a Q-network, and its regression towards targets."""

from typing import Annotated, Any, ClassVar

import jax

from pgjax.algorithms.greedy import ActionValueLearner
from pgjax.algorithms.neural import GradientLearner
from pgjax.core import checks
from pgjax.core.keys import Key
from pgjax.core.schedules import LinearSchedule, Probability
from pgjax.core.spec import Spec
from pgjax.core.state import Metrics
from pgjax.ops.distributions import select
from pgjax.ops.losses import VALUE_LOSSES
from pgjax.ops.normalize import mean_weights


class QNetworkLearner(ActionValueLearner, GradientLearner):
    """`dueling` makes Q = V + A − mean A (Wang et al. 2016)."""

    not_in_update: ClassVar[dict[str, str]] = dict.fromkeys(
        ("q_values", "value"), "override critic(spec, outputs), which both use"
    )

    loss: Annotated[Any, checks.one_of(*VALUE_LOSSES, or_function=True)] = "squared"
    epsilon: Probability = LinearSchedule(1.0, 0.05, 20_000)
    dueling: bool = False

    def initial_params(self, spec: Spec, key: Key) -> Any:
        """The Q-network's first parameters."""
        return self.critic(spec, spec.num_actions + self.dueling).init(key)

    def q_values(self, state: Any, obs: Any) -> jax.Array:
        return self._q_values(state.params, state.spec, self.normalized(state, obs))

    def _q_values(self, params: Any, spec: Spec, obs: jax.Array) -> jax.Array:
        out = self.critic(spec, spec.num_actions + self.dueling)(params, obs)
        if not self.dueling:
            return out
        value, advantage = out[..., :1], out[..., 1:]
        return value + advantage - advantage.mean(-1, keepdims=True)

    def regress(
        self, state: Any, obs: jax.Array, action: jax.Array, target: jax.Array, valid: Any = None
    ) -> tuple[Any, Metrics]:
        """One optimiser step on the mean of loss(Q(obs, action), target), for normalised `obs`."""
        loss = VALUE_LOSSES[self.loss] if isinstance(self.loss, str) else self.loss

        def objective(params: Any) -> tuple[jax.Array, Metrics]:
            q = select(self._q_values(params, state.spec, obs), action)
            weights = mean_weights(valid)
            mean_loss = (weights * loss(q, target)).mean()
            return mean_loss, {"value_loss": mean_loss, "q_value": (weights * q).mean()}

        grads, metrics = jax.grad(objective, has_aux=True)(state.params)
        return self.descend(state, grads, lambda params: objective(params)[0]), metrics
