"""Inverse reinforcement learning by maximum causal entropy."""

from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

import pgjax as pg
from pgjax import experience, networks, ops
from pgjax.types import (
    DemonstrationsOrPath,
    Fraction,
    Function,
    Key,
    Metrics,
    NonNegative,
    Obs,
    OptimizerChoice,
    OptionalPositive,
    Params,
    Rate,
    Scalar,
    Torso,
    finite,
    non_negative,
)


def _table(check: Function) -> Function:
    def check_table(name: str, value: object) -> object:
        return None if value is None else check(name, np.atleast_1d(np.asarray(value, float)))

    return check_table


def soft_plan(mdp: pg.FiniteMDP, reward: jax.Array, gamma: Scalar) -> tuple[jax.Array, jax.Array]:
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
    return jnp.sum(mdp.start * earlier(second)), backup(second)


@jax.jit
def soft_visits(
    mdp: pg.FiniteMDP, reward: jax.Array, gamma: Scalar = 1.0
) -> tuple[jax.Array, jax.Array]:
    """The soft-optimal policy's start value for `reward [S]`, and its visits `[S]`."""
    return jax.value_and_grad(lambda r: soft_plan(mdp, r, gamma)[0])(jnp.asarray(reward, float))


class Visits(NamedTuple):
    """An episode's discounted visits to each state `[S]`."""

    expert: jax.Array
    learner: jax.Array


class IRLState(pg.TrainState):
    afresh = ("expert_visits",)

    params: Params
    """The reward's."""
    opt_state: optax.OptState
    expert_visits: jax.Array
    """D_expert, `[S]`."""
    q_values: jax.Array
    """The soft Q `[S, A]` of the first step, as of the latest plan."""


class MaxEntIRL(pg.Algorithm[IRLState], name="maxent-irl"):
    """Maximum causal entropy inverse RL on a finite MDP (Ziebart 2010).

        θ ← θ + α (Σ_s (D_expert(s) − D_θ(s)) ∇r_θ(s) − weight_decay · θ)

    D_θ are the exact visits of the soft-optimal policy for r_θ, over the MDP's time limit. The
    policy is that of the first step, and each iteration counts as one step of the budget.
    """

    observation_spaces = action_spaces = (pg.Discrete,)

    demonstrations: DemonstrationsOrPath = None
    """The expert's whole episodes, or the path of their `.npz` file."""
    expert_visits: Annotated[np.ndarray | None, _table(non_negative)] = None
    """D_expert `[S]`, in the place of `demonstrations`."""
    features: Annotated[np.ndarray | None, _table(finite)] = None
    """`[S, D]`. The reward is a function of the state's row, or else of the one-hot state."""
    network: Torso = pg.Linear()
    """The torso of the reward."""
    learning_rate: Rate = 0.05
    """The optimiser's step size."""
    optimizer: OptimizerChoice = "adam"
    """A name such as adam or rmsprop; a function of the rate; or an optax optimiser."""
    max_grad_norm: OptionalPositive = None
    """A longer gradient is scaled down to this length."""
    weight_decay: NonNegative = 1e-3
    """Keeps the reward finite where sampled visits are luckier than any policy can be."""
    gamma: Fraction = 1.0
    """The discount γ."""

    def check_env(self, env: pg.Env) -> None:
        super().check_env(env)
        if not isinstance(env, pg.FiniteMDP):
            raise pg.InputError(f"{self.name} plans with a FiniteMDP's tables; {env.name} has none")
        for name, rank in (("expert_visits", 1), ("features", 2)):
            table = getattr(self, name)
            if table is not None and (table.ndim, len(table)) != (rank, env.num_states):
                raise pg.InputError(
                    f"{name} has shape {table.shape}, but needs {rank} axes, "
                    f"the first for the {env.num_states} states"
                )
        if self.expert_visits is None:
            experience.check_demonstrations(self.name, self.demonstrations, env.spec)
            _check_whole_episodes(self.demonstrations, env.max_steps)
        elif self.demonstrations is not None:
            raise pg.InputError("give demonstrations or expert_visits, not both")

    def _reward_network(self, spec: pg.Spec) -> tuple[networks.Network, jax.Array]:
        if self.features is None:
            return networks.Network(self.network, spec.observation, 1), jnp.arange(spec.num_states)
        return networks.Network(self.network, pg.Box(self.features.shape[1:]), 1), jnp.asarray(
            self.features
        )

    def rewards(self, state: IRLState) -> jax.Array:
        """The learned reward of each state `[S]`. Without terminal states, any shift fits too."""
        network, inputs = self._reward_network(state.spec)
        if self.features is None and self.network == pg.Linear():
            return state.params["head"]["kernel"][:, 0]  # spares the [S, S] one-hot matrix
        return network(state.params, inputs)[:, 0]

    def learned_env(self, state: IRLState, env: pg.FiniteMDP) -> pg.FiniteMDP:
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
        steps = pg.Transition(
            shown.obs, shown.action, shown.obs, shown.next_obs, shown.terminated, shown.truncated
        )
        discount = self.gamma ** steps.episode_time()
        visits = jnp.zeros(states, jnp.float32).at[shown.obs.astype(int)].add(discount)
        endings = self.gamma * discount * shown.terminated
        return visits.at[shown.next_obs.astype(int)].add(endings) / steps.done.sum()

    def build_optimizer(self) -> ops.Optimizer:
        return ops.Optimizer(self.optimizer, self.learning_rate, self.max_grad_norm)

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> IRLState:
        spec, visits = state.spec, self.expert_visits
        params = self._reward_network(spec)[0].init(key)
        return IRLState.extend(
            state,
            params=params,
            opt_state=self.build_optimizer().init(params),
            expert_visits=self._demonstrated_visits(spec.num_states) if visits is None else visits,
            q_values=jnp.zeros((spec.num_states, spec.num_actions), jnp.float32),
        )

    @pg.compiled_collect
    def collect(self, state: IRLState, env: pg.Env) -> tuple[IRLState, Visits]:
        visits, q_values = jax.grad(soft_plan, 1, has_aux=True)(
            env, self.rewards(state), self.gamma
        )
        state = state.replace(q_values=q_values.astype(jnp.float32), steps=state.steps + 1)
        return state, Visits(state.expert_visits, visits)

    def steps_per_iteration(self) -> int:
        return 1

    def check_batch(self, state: IRLState, batch: object) -> Visits:
        shape = (state.spec.num_states,)
        if not isinstance(batch, Visits) or list(map(jnp.shape, batch)) != [shape, shape]:
            raise pg.InputError(f"batch must be Visits of shape {shape}")
        return batch

    @pg.compiled_update
    def update(self, state: IRLState, batch: Visits) -> tuple[IRLState, Metrics]:
        excess = batch.learner - batch.expert

        def loss(params: Params) -> jax.Array:
            size = sum(jnp.sum(x**2) for x in jax.tree.leaves(params))
            return (
                excess @ self.rewards(state.replace(params=params)) + self.weight_decay * size / 2
            )

        state = self.build_optimizer().apply_gradients(state, jax.grad(loss)(state.params), loss)
        return state, {"visit_error": jnp.abs(excess).sum()}

    @pg.compiled_query
    def policy(self, state: IRLState, obs: Obs) -> pg.Categorical:
        return pg.Categorical(state.q_values[obs])


def _check_whole_episodes(shown: pg.Demonstrations, max_steps: int) -> None:
    """Visits from episodes of another length would be matched by a wrong reward."""
    for name in ("next_obs", "terminated", "truncated"):
        if getattr(shown, name) is None:
            raise pg.InputError(f"demonstrations: inverse RL also needs the array {name}")
    if isinstance(shown.terminated, np.ndarray):
        ends = np.flatnonzero(shown.terminated | shown.truncated)
        if not len(ends) or ends[-1] != len(shown) - 1:
            raise pg.InputError("demonstrations: the last step is neither terminated nor truncated")
        lengths = np.diff(ends, prepend=-1)
        wrong = (lengths > max_steps) | ((lengths < max_steps) & ~shown.terminated[ends])
        if wrong.any():
            raise pg.InputError(
                f"demonstrations: terminated and truncated give episode {wrong.argmax()} "
                f"{lengths[wrong][0]} steps, but the environment's time limit is {max_steps}"
            )
