"""Monte Carlo tree search through a learned model."""

import jax
import jax.numpy as jnp

import pgjax as pg
from pgjax import experience, ops
from pgjax.types import (
    DISCRETE,
    Exploration,
    Fraction,
    Key,
    Metrics,
    NonNegative,
    Obs,
    OptionalSize,
    Probability,
    Size,
    Tree,
)


class LearnedMCTSState(pg.TrainState):
    visits: experience.Visits
    model: experience.CountModel


State = LearnedMCTSState


class LearnedMCTS(pg.RolloutAlgorithm[State], name="mcts-learned"):
    """The search of `mcts`, through a model that is learned by counting.

    An untried action ends a simulation with no reward. With `exploration=Optimistic(...)`, one
    tried fewer than `n_e` times ends it with `r_plus`.
    """

    observation_spaces = action_spaces = DISCRETE

    simulations: Size = 32
    """Simulations for each decision."""
    depth: Size = 16
    """The most steps in a simulation."""
    ucb: NonNegative = 0.75
    """The weight of the bonus √(ln N / n), in ranges of the returns seen."""
    max_backup_visits: NonNegative = 5.0
    """The visits at which a node's value is half way from its mean Q to its best."""
    gamma: Fraction = 0.99
    """The discount γ."""
    epsilon: Probability = 0.1
    """The chance of a random action while learning."""
    exploration: Exploration = None
    """`Optimistic(...)` or `Softmax(...)`, in the place of `epsilon`."""
    forgetting: Fraction = 0.0
    """Each visit first scales its counts by 1 less this, so 1 keeps only the latest outcome."""
    max_successors: OptionalSize = None
    """The outcomes that the model keeps of each step; by default a FiniteMDP's all, or else 16."""
    num_envs: Size = 1
    """Environments that run side by side."""
    num_steps: Size = 1
    """Steps of each environment between two updates."""

    def validate(self) -> None:
        super().validate()
        experience.check_exploration(self)

    def check_env(self, env: pg.Env) -> None:
        super().check_env(env)
        if self.simulations < env.spec.num_actions:
            raise pg.InputError(
                f"simulations={self.simulations} cannot try all {env.spec.num_actions} actions"
            )

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> State:
        visits = experience.Visits.empty(self, state.spec, per_action=True)
        return State.extend(
            state, visits=visits, model=experience.CountModel.empty(env, self.max_successors)
        )

    @jax.jit
    def plan(self, state: State, root: Obs, key: Key) -> jax.Array:
        """Q `[A]` by a search from one observation."""
        spec = state.spec

        def allowed(obs: Obs) -> jax.Array | None:
            return spec.allowed(obs) if spec.has_mask else None

        def simulate(key: Key, obs: Obs, number: jax.Array) -> Tree:
            step = state.model.sample(obs, number, jax.random.uniform(key, (), jnp.float32))
            reward, unknown = step.reward, ~state.model.is_tried(obs, number)
            if isinstance(self.exploration, pg.Optimistic):
                visits = state.visits.table[spec.state_index(obs), number]
                reward = self.exploration(reward, visits)
                unknown |= visits < self.exploration.n_e
            return step.next_obs, reward, step.terminated | unknown, allowed(step.next_obs)

        sizes = spec.num_actions, self.simulations, self.depth
        rules = self.gamma, self.ucb, self.max_backup_visits
        return ops.uct_search(simulate, root, allowed(root), key, *sizes, *rules)

    @pg.compiled_query
    def q_values(self, state: State, obs: Obs) -> jax.Array:
        """Q(obs, ·) from a fresh search, which follows from the train state's key."""
        batch = state.spec.state_index(obs).shape
        rows = jax.tree.map(lambda x: x.reshape(-1, *x.shape[len(batch) :]), obs)
        # Searches take turns, as `vmap` would copy their trees at every step.
        return jax.lax.map(lambda x: self.plan(state, x, state.key), rows).reshape(*batch, -1)

    def policy(self, state: State, obs: Obs) -> ops.Choice:
        return experience.greedy(self.q_values(state, obs), state.spec)

    def value(self, state: State, obs: Obs) -> jax.Array:
        return self.q_values(state, obs).max(-1)

    def decide(self, state: State, running: experience.Running, explore: bool) -> tuple[Tree, Tree]:
        keys = ops.search_keys(state.key, running.memory)
        q_values = jax.lax.map(lambda x: self.plan(state, *x), (running.obs, keys))
        if not explore:
            return experience.greedy(q_values, state.spec), running.memory + 1
        return experience.explore(
            self, q_values, running.obs, state.visits, state.steps
        ), running.memory + 1

    @pg.compiled_update
    def update(self, state: State, batch: pg.Transition) -> tuple[State, Metrics]:
        def count(state: State, step: pg.Transition) -> tuple[State, Metrics]:
            model, forgotten = state.model.add(step, self.forgetting)
            return state.replace(model=model, visits=state.visits.add(step)), {
                "forgotten": forgotten
            }

        return experience.scan_in_order(count, state, batch)

    @property
    def remembers(self) -> bool:
        return False

    def initial_memory(self, state: State, count: int) -> jax.Array:
        """The episode's decisions so far, which give each its own random numbers."""
        return jnp.zeros(count, jnp.int32)
