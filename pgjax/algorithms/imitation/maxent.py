"""Inverse reinforcement learning by maximum causal entropy."""

from typing import Annotated, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.algorithms.imitation.cloning import check_demonstrations
from pgjax.algorithms.neural import GradientLearner
from pgjax.core import checks
from pgjax.core.checks import Fraction, NonNegative
from pgjax.core.env import Env
from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.schedules import Rate
from pgjax.core.spec import Box, Discrete, Spec
from pgjax.core.state import Metrics, TrainState
from pgjax.core.transition import Transition
from pgjax.envs.finite import FiniteMDP
from pgjax.experience.demonstrations import DemonstrationsOrPath
from pgjax.networks.heads import Network
from pgjax.networks.torsos import Linear, Torso
from pgjax.ops.distributions import Categorical


def _table(check: checks.Check) -> checks.Check:
    def check_table(name: str, value: Any) -> Any:
        return None if value is None else check(name, np.atleast_1d(np.asarray(value, float)))

    return check_table


def soft_plan(mdp: FiniteMDP, reward: jax.Array, gamma: Any) -> tuple[jax.Array, jax.Array]:
    """The soft-optimal start value for `reward [S]`, and the first step's Q `[S, A]`.

        Q_t(s, a) = r(s) + γ E[V_{t+1}(s′)],   V_t(s) = log Σ_a exp Q_t(s, a),

    over `mdp.max_steps` decisions. A terminal state is worth its reward and any other, after the
    last decision, nothing. The start value's gradient in r is each state's discounted visits.
    """

    def backup(later: jax.Array) -> jax.Array:
        return reward[:, None] + gamma * (mdp.probabilities * later[mdp.successors]).sum(-1)

    def earlier(later: jax.Array) -> jax.Array:
        return jnp.where(mdp.terminal, reward, jax.nn.logsumexp(backup(later), -1))

    last = jnp.where(mdp.terminal, reward, 0)
    second = jax.lax.scan(lambda v, _: (earlier(v), None), last, length=mdp.max_steps - 1)[0]
    return mdp.start @ earlier(second), backup(second)


@jax.jit
def soft_visits(mdp: FiniteMDP, reward: Any, gamma: Any = 1.0) -> tuple[jax.Array, jax.Array]:
    """The soft-optimal policy's start value for `reward [S]`, and its visits `[S]`."""
    return jax.value_and_grad(lambda r: soft_plan(mdp, r, gamma)[0])(jnp.asarray(reward, float))


class Visits(NamedTuple):
    """An episode's discounted visits to each state `[S]`."""

    expert: Any
    learner: Any


class IRLState(TrainState):
    """`params` are the reward's."""

    expert_visits: Any = None
    q_values: Any = None


class MaxEntIRL(GradientLearner, name="maxent-irl"):
    """Maximum causal entropy inverse RL on a finite MDP (Ziebart 2010).

        θ ← θ + α (Σ_s (D_expert(s) − D_θ(s)) ∇r_θ(s) − weight_decay · θ)

    D_θ are the exact visits of the soft-optimal policy for r_θ, over the MDP's time limit. D_expert
    comes from `demonstrations`, or is `expert_visits [S]`. The reward is `network` of the one-hot
    state or of its row of `features [S, D]`. The policy is that of the first step, and each
    iteration counts as one step of the budget.
    """

    observation_spaces = action_spaces = (Discrete,)

    # Not fields, as nothing is sampled.
    num_envs: ClassVar[int] = 1  # type: ignore[misc]
    normalize_rewards: ClassVar[bool] = False  # type: ignore[misc]
    normalize_observations: ClassVar[bool] = False  # type: ignore[misc]
    demonstrations: DemonstrationsOrPath = None
    expert_visits: Annotated[Any, _table(checks.non_negative)] = None
    features: Annotated[Any, _table(checks.finite)] = None
    network: Torso = Linear()
    learning_rate: Rate = 0.05
    weight_decay: NonNegative = 1e-3
    gamma: Fraction = 1.0

    def check_env(self, env: Env) -> None:
        super().check_env(env)
        if not isinstance(env, FiniteMDP):
            raise InputError(f"{self.name} plans with a FiniteMDP's tables; {env.name} has none")
        for name, rank in (("expert_visits", 1), ("features", 2)):
            table = getattr(self, name)
            if table is not None and (table.ndim, len(table)) != (rank, env.num_states):
                raise InputError(
                    f"{name} has shape {table.shape}, but needs {rank} axes, "
                    f"the first for the {env.num_states} states"
                )
        if self.expert_visits is None:
            check_demonstrations(self, env)
            _check_whole_episodes(self.demonstrations, env.max_steps)
        elif self.demonstrations is not None:
            raise InputError("give demonstrations or expert_visits, not both")

    def _reward_network(self, spec: Spec) -> tuple[Network, jax.Array]:
        if self.features is None:
            return Network(self.network, spec.observation, 1), jnp.arange(spec.num_states)
        return Network(self.network, Box(self.features.shape[1:]), 1), jnp.asarray(self.features)

    def rewards(self, state: Any) -> jax.Array:
        """The learned reward of each state `[S]`. Without terminal states, any shift fits too."""
        network, inputs = self._reward_network(state.spec)
        if self.features is None and self.network == Linear():
            return state.params["head"]["kernel"][:, 0]  # spares the [S, S] one-hot matrix
        return network(state.params, inputs)[:, 0]

    def learned_env(self, state: Any, env: FiniteMDP) -> FiniteMDP:
        """`env` with the learned reward in place of its own, to train any algorithm on."""
        reward = np.asarray(self.rewards(state), float)
        payoffs = reward[:, None, None] + self.gamma * (env.terminal * reward)[env.successors]
        return env.replace(
            rewards=payoffs,
            successors=env.successors,
            reward_noise=None,
            name=f"{env.name}-learned",
        )

    def _demonstrated_visits(self, states: int) -> jax.Array:
        shown = jax.tree.map(lambda x: jnp.reshape(x, (-1, 1)), self.demonstrations)
        steps = Transition(shown.obs, None, shown.obs, None, shown.terminated, shown.truncated)
        discount = self.gamma ** steps.episode_time()
        visits = jnp.zeros(states, jnp.float32).at[shown.obs.astype(int)].add(discount)
        endings = self.gamma * discount * shown.terminated
        return visits.at[shown.next_obs.astype(int)].add(endings) / steps.done.sum()

    def setup(self, state: Any, key: Key, env: Env) -> IRLState:
        spec, visits = state.spec, self.expert_visits
        return IRLState.extend(
            self.with_params(state, self._reward_network(spec)[0].init(key)),
            expert_visits=self._demonstrated_visits(spec.num_states) if visits is None else visits,
            q_values=jnp.zeros((spec.num_states, spec.num_actions), jnp.float32),
        )

    def collect(self, state: IRLState, env: Any) -> tuple[IRLState, Visits]:
        visits, q_values = jax.grad(soft_plan, 1, has_aux=True)(
            env, self.rewards(state), self.gamma
        )
        state = state.replace(q_values=q_values.astype(jnp.float32), steps=state.steps + 1)
        return state, Visits(state.expert_visits, visits)

    def steps_per_iteration(self) -> int:
        return 1

    def check_batch(self, state: Any, batch: Any) -> Visits:
        shapes = [jnp.shape(x) for x in batch] if isinstance(batch, Visits) else None
        if shapes != [(state.spec.num_states,)] * 2:
            raise InputError(f"batch must be Visits of shape ({state.spec.num_states},)")
        return batch

    def update(self, state: IRLState, batch: Visits) -> tuple[IRLState, Metrics]:
        excess = batch.learner - batch.expert

        def loss(params: Any) -> jax.Array:
            size = sum(jnp.sum(x**2) for x in jax.tree.leaves(params))
            return (
                excess @ self.rewards(state.replace(params=params)) + self.weight_decay * size / 2
            )

        state = self.descend(state, jax.grad(loss)(state.params), loss)
        return state, {"visit_error": jnp.abs(excess).sum()}

    def policy(self, state: Any, obs: Any) -> Categorical:
        return Categorical(state.q_values[obs])


def _check_whole_episodes(shown: Any, max_steps: int) -> None:
    """Visits from episodes of another length would be matched by a wrong reward."""
    for name in ("next_obs", "terminated", "truncated"):
        if getattr(shown, name) is None:
            raise InputError(f"demonstrations: inverse RL also needs the array {name}")
    if isinstance(shown.terminated, np.ndarray):
        ends = np.flatnonzero(shown.terminated | shown.truncated)
        if not len(ends) or ends[-1] != len(shown) - 1:
            raise InputError("demonstrations: the last step is neither terminated nor truncated")
        lengths = np.diff(ends, prepend=-1)
        wrong = (lengths > max_steps) | ((lengths < max_steps) & ~shown.terminated[ends])
        if wrong.any():
            raise InputError(
                f"demonstrations: terminated and truncated give episode {wrong.argmax()} "
                f"{lengths[wrong][0]} steps, but the environment's time limit is {max_steps}"
            )
