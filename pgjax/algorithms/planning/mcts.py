"""Monte Carlo tree search through the environment's own simulator."""

import jax
import jax.numpy as jnp

import pgjax as pg
from pgjax import experience, ops
from pgjax.types import DISCRETE, Fraction, Key, Metrics, NonNegative, Obs, Probability, Size, Tree


class MCTSState(pg.TrainState):
    afresh = ("model",)

    model: pg.Env
    """The simulator of `plan`: that of `init`. In play, the environment's own takes its place."""


class MCTS(pg.RolloutAlgorithm[MCTSState], name="mcts"):
    """UCT through the environment's own simulator (Kocsis and Szepesvári 2006). It learns nothing.

    A decision takes the best Q after `simulations` simulations of at most `depth` steps. They
    share the root's actions equally, and below it choose by Q + ucb · (range of returns) ·
    √(ln N / n). In a game it searches the moves of both players, and the other one minimises.

    A search starts from the environment's state. `policy` and `value` therefore need a
    `FiniteMDP` whose observation is its state; elsewhere use `plan(state, env_state, key)`.
    """

    action_spaces = DISCRETE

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
    epsilon: Probability = 0.0
    """The chance of a random action in `collect`."""
    num_envs: Size = 1
    """Environments that run side by side."""
    num_steps: Size = 1
    """Steps of each environment in an iteration."""

    def check_env(self, env: pg.Env) -> None:
        super().check_env(env)
        experience.check_simulator(self.name, env)
        if self.simulations < env.spec.num_actions and not isinstance(env, pg.Versus):
            raise pg.InputError(
                f"simulations={self.simulations} cannot try all {env.spec.num_actions} actions"
            )

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> MCTSState:
        jax.eval_shape(env.reset, key)  # a Spec alone cannot be simulated
        return MCTSState.extend(state, model=env.for_planning())

    @jax.jit
    def plan(self, state: MCTSState, root: Tree, key: Key, obs: Obs = None) -> jax.Array:
        """Q `[A]` by a search from the simulator's state `root`. A mask needs its `obs` too."""
        if state.spec.has_mask and obs is None:
            raise pg.InputError("plan needs obs, for the mask at the root")
        rules = self.simulations, self.depth, self.gamma, self.ucb, self.max_backup_visits
        return experience.tree_search(state.model, root, obs, key, *rules)

    @pg.compiled_query
    def q_values(self, state: MCTSState, obs: Obs) -> jax.Array:
        """Q(obs, ·) from a fresh search, which follows from the train state's key."""
        mdp = state.model
        if not isinstance(mdp, pg.FiniteMDP) or mdp.features is not None:
            raise pg.InputError(
                f"an observation of {mdp.name} is not enough to simulate from; "
                "use algo.plan(state, env_state, key)"
            )
        # Searches take turns, as `vmap` would copy their trees at every step.
        q_values = jax.lax.map(lambda x: self.plan(state, mdp.state_at(x), state.key), obs.ravel())
        return q_values.reshape(*obs.shape, -1)

    def policy(self, state: MCTSState, obs: Obs) -> ops.Choice:
        return experience.greedy(self.q_values(state, obs), state.spec)

    def value(self, state: MCTSState, obs: Obs) -> jax.Array:
        return self.q_values(state, obs).max(-1)

    def facing(self, state: MCTSState, env: pg.Env) -> MCTSState:
        return state.replace(model=experience.model_for(state.model, env))

    def decide(
        self, state: MCTSState, running: experience.Running, explore: bool
    ) -> tuple[Tree, Tree]:
        keys = ops.search_keys(state.key, running.memory)
        q_values = jax.lax.map(
            lambda x: self.plan(state, *x), (running.env_state, keys, running.obs)
        )
        epsilon = explore * ops.value_at(self.epsilon, state.steps)
        return experience.greedy(q_values, state.spec, epsilon), running.memory + 1

    @pg.compiled_update
    def update(self, state: MCTSState, batch: pg.Transition) -> tuple[MCTSState, Metrics]:
        return state, {}

    @property
    def remembers(self) -> bool:
        return False

    def initial_memory(self, state: MCTSState, count: int) -> jax.Array:
        """The episode's decisions so far, which give each its own random numbers."""
        return jnp.zeros(count, jnp.int32)
