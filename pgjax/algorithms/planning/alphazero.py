"""AlphaZero: a network that guides a tree search, and learns from it."""

import functools

import jax
import jax.numpy as jnp
import optax

import pgjax as pg
from pgjax import experience, networks, ops
from pgjax.types import (
    DISCRETE,
    Fraction,
    Key,
    Metrics,
    NonNegative,
    Obs,
    OptimizerChoice,
    OptionalPositive,
    OptionalRate,
    OptionalTorso,
    Params,
    Rate,
    SearchChoice,
    Size,
    Torso,
    Tree,
)


class AlphaZeroState(pg.TrainState):
    afresh = ("model",)

    params: Params
    """The entries "actor" and "critic"."""
    opt_state: optax.OptState
    normalizer: ops.Normalizer
    returns: ops.Moments
    """Of the value's targets. The critic's output is in units of their root mean square."""
    replay: experience.Replay
    model: pg.Env
    """The simulator of `plan`: that of `init`. In play, the environment's own takes its place."""


State = AlphaZeroState


class AlphaZero(pg.RolloutAlgorithm[State], name="alphazero"):
    """Search guided by a policy p and a value V, which learn from it (Silver et al. 2018).

    Every move is chosen by a search through the simulator, which also gives a better policy π.
    Replayed steps then descend

        −Σ π log p + c_V ½ (V − G^λ)²,   G^λ = r ± γ [(1 − λ) v′ + λ G^λ′],

    where v′ is the next search's value, and the sign is − if the other player moves next. On a
    game it plays both sides, each move is a step, and the opponent serves only for scores.

    `policy` and `value` are the network's alone; `plan` searches.
    """

    action_spaces = DISCRETE
    plays_both_sides = True

    network: Torso = pg.MLP((128, 128), "relu")
    """The torso of the policy, and of the value unless that has its own."""
    critic_network: OptionalTorso = None
    """The value's own torso. Without one it is a head on the policy's."""
    search: SearchChoice = pg.GumbelSearch()
    """gumbel, which needs few simulations, or the original puct. Its fields are `search.FIELD`."""
    simulations: Size = 16
    """Simulations for each move."""
    random_moves: Fraction = 0.0
    """The chance in training that a random move is played in place of the search's."""
    learning_rate: Rate = 2e-3
    """The optimiser's step size."""
    critic_learning_rate: OptionalRate = None
    """The step size of the value's own weights, if it differs from `learning_rate`."""
    optimizer: OptimizerChoice = "adam"
    """A name such as adam or rmsprop; a function of the rate; or an optax optimiser."""
    max_grad_norm: OptionalPositive = None
    """A longer gradient is scaled down to this length."""
    gamma: Fraction = 0.99
    """The discount γ."""
    td_lambda: Fraction = 1.0
    """λ: 1 gives whole returns, as in the paper; 0 the next search's value, which may run away."""
    value_coef: NonNegative = 1.0
    """c_V, the weight of the value's loss."""
    normalize_observations: bool = False
    """Whether to standardise observations by their running statistics."""
    buffer_size: Size = 10_000
    """The most steps that replay holds."""
    batch_size: Size = 128
    """Steps in each gradient step."""
    num_updates: Size = 32
    """Gradient steps in each iteration."""
    num_envs: Size = 4
    """Games, or environments, that run side by side."""
    num_steps: Size = 128
    """Moves in each of them between two updates. A return bootstraps at the last."""

    def validate(self) -> None:
        super().validate()
        experience.check_buffer(self.buffer_size, self.num_envs, num_steps=self.num_steps)
        if any(isinstance(x, networks.Cell) for x in (self.network, self.critic_network)):
            raise pg.InputError(f"{self.name} carries no memory, so it takes no recurrent network")

    def check_env(self, env: pg.Env) -> None:
        if isinstance(env, pg.Env) and isinstance(env.spec.action, pg.Box):
            raise pg.InputError(
                f"{self.name} needs discrete actions, but {env.name} has {env.spec.action}; "
                "give it pg.Discretized(env)"
            )
        super().check_env(env)
        experience.check_simulator(self.name, env)

    def actor_critic(self, spec: pg.Spec) -> networks.ActorCritic:
        """The networks."""
        return networks.ActorCritic(networks.PolicyNetwork(self.network, spec), self.critic_network)

    def build_optimizer(self) -> ops.Optimizer:
        rates = {"critic": self.critic_learning_rate}
        return ops.Optimizer(self.optimizer, self.learning_rate, self.max_grad_norm, rates)

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> State:
        spec = state.spec
        jax.eval_shape(env.reset, key)  # a Spec alone cannot be simulated
        params = self.actor_critic(spec).init(key, training_mode=True)
        row = jax.tree.map(jnp.zeros_like, spec.example_observation())
        return State.extend(
            state,
            params=params,
            opt_state=self.build_optimizer().init(params),
            normalizer=ops.Normalizer.empty(spec, self.normalize_observations),
            returns=ops.Moments.empty(()),
            replay=experience.Replay.empty(
                (row, jnp.zeros(spec.num_actions, jnp.float32), jnp.float32(0)), self.buffer_size
            ),
            model=env.for_planning(),
        )

    @pg.compiled_query
    def policy(self, state: State, obs: Obs) -> Tree:
        """p(·|obs), without a search."""
        return self.actor_critic(state.spec).policy(state.params, state.normalizer, obs)

    @pg.compiled_query
    def value(self, state: State, obs: Obs) -> jax.Array:
        """V(obs), for the player to move."""
        output = self.actor_critic(state.spec).value(state.params, state.normalizer, obs)
        return self.unit(state) * output

    def unit(self, state: State) -> jax.Array:
        """The size of a typical return."""
        square = state.returns.variance + state.returns.mean**2
        return jnp.sqrt(jnp.where(square > 0, square, 1))

    def guesses(self, state: State, obs: Obs) -> tuple[jax.Array, jax.Array]:
        """log p `[N, A]` and V `[N]`. A shared torso runs once for both."""
        pair, spec = self.actor_critic(state.spec), state.spec
        with networks.one_pass():
            policy = pair.policy(state.params, state.normalizer, obs)
            value = self.unit(state) * pair.value(state.params, state.normalizer, obs)
        actions = spec.choices.member(jnp.arange(spec.num_actions, dtype=jnp.int32))
        if isinstance(policy, pg.Categorical):
            logits = policy.log_probs
        else:
            logits = jax.vmap(policy.log_prob, out_axes=1)(actions)
        return jnp.maximum(logits, ops.BARRED), value

    @functools.partial(jax.jit, static_argnames="explore")
    def plan(
        self, state: State, roots: Tree, obs: Obs, key: Key, explore: bool = False
    ) -> ops.Searched:
        """Search from the environment's states `[N]`, whose observations are `obs`."""
        spec, model = state.spec, state.model.for_one_episode()

        def expand(key: Key, before: Tree, number: jax.Array) -> Tree:
            (env_state, ended), keys = before, jax.random.split(key, len(number))
            step = jax.vmap(model.step)(keys, env_state, spec.choices.member(number))
            logits, value = self.guesses(state, step.next_obs)
            # After a truncation V stands for the rest, and the search goes no further.
            rest = jnp.where(step.truncated & ~step.terminated, self.gamma * value, 0)
            done = ended | step.terminated | step.truncated
            node = ops.Node((step.state, done), *ops.where_rows(~done, (logits, value)))
            discount = jnp.where(done, 0, self.gamma * experience.turn_sign(model, step.info))
            return node, jnp.where(ended, 0, step.reward + rest), discount

        logits, value = self.guesses(state, obs)
        first = experience.root_of(model, roots, obs), jnp.zeros(len(value), bool)
        return self.search(key, ops.Node(first, logits, value), expand, self.simulations, explore)

    def facing(self, state: State, env: pg.Env) -> State:
        return state.replace(model=experience.model_for(state.model, env))

    def decide(self, state: State, running: experience.Running, explore: bool) -> tuple[Tree, Tree]:
        spec, key = state.spec, ops.search_keys(state.key, running.memory)[0]
        algo, *inputs = jax.lax.stop_gradient((self, state, running.env_state, running.obs))
        found = algo.plan(*inputs, key, explore)
        chosen = spec.masked(jax.nn.one_hot(found.action, spec.num_actions), running.obs)
        policy = experience.greedy(chosen, spec, explore * self.random_moves)
        extras = {"search_policy": found.weights, "search_value": found.value}
        extras["search_action"] = found.action[:, None]
        return ops.WithExtras(policy, extras), running.memory + 1

    def begin(self, state: State, env: pg.Env) -> State:
        return super().begin(state, env.for_planning())

    @pg.compiled_collect
    def collect(self, state: State, env: pg.Env) -> tuple[State, pg.Transition]:
        return self.collector.collect(self, state, env.for_planning())

    def targets(self, state: State, batch: pg.Transition) -> jax.Array:
        """G^λ `[T, N]`. Where no search follows in the batch, V stands for its value."""
        searched = jnp.roll(batch.extras["search_value"], -1, 0)
        is_last = batch.stops.at[-1].set(True)
        later = jnp.where(is_last, self.value(state, batch.next_obs), searched)
        discount = self.gamma * experience.turn_sign(state.model, batch.extras)
        # What follows a random move is not what the position was worth, so its own v stands in.
        strays = state.spec.choices.index(batch.action) != batch.extras["search_action"][..., 0]
        reward = jnp.where(strays, batch.extras["search_value"], batch.reward)
        ends = batch.terminated | strays, batch.cut
        return ops.lambda_returns(reward, later, *ends, discount, self.td_lambda)

    @pg.compiled_update
    def update(self, state: State, batch: pg.Transition) -> tuple[State, Metrics]:
        if not {"search_action", "search_policy", "search_value"} <= batch.extras.keys():
            raise pg.InputError(f"{self.name} learns from its searches; use a batch from collect")
        targets, pair = self.targets(state, batch), self.actor_critic(state.spec)
        rows = batch.obs, batch.extras["search_policy"], targets
        rows, valid = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), (rows, batch.valid))
        state, key = state.replace(
            normalizer=state.normalizer.update_observations(batch.obs, batch.valid),
            returns=state.returns.update(targets, batch.valid),
            replay=state.replay.add(rows, valid),
        ).next_key()

        def step(state: State, keys: Key) -> tuple[State, Metrics]:
            draw_key, dropout_key = keys
            obs, weights, target = state.replay.sample(draw_key, self.batch_size).rows

            def loss(params: Params) -> tuple[jax.Array, Metrics]:
                learner = state.replace(params=networks.in_training(params, dropout_key))
                log_probs, value = self.guesses(learner, obs)
                policy_loss = -(weights * log_probs).sum(-1).mean()
                value_loss = ops.squared_loss(value, target).mean() / self.unit(state) ** 2
                parts = {"policy_loss": policy_loss, "value_loss": value_loss}
                return policy_loss + self.value_coef * value_loss, parts

            grads, metrics = jax.grad(loss, has_aux=True)(state.params)
            new = self.build_optimizer().apply_gradients(state, grads, lambda x: loss(x)[0])
            seen = state.normalizer.observations(obs)
            return new.replace(
                params=pair.update_statistics(new.params, seen, dropout_key)
            ), metrics

        return ops.scan_steps(step, state, jax.random.split(key, (self.num_updates, 2)))

    @property
    def remembers(self) -> bool:
        return False

    def initial_memory(self, state: State, count: int) -> jax.Array:
        """The episode's decisions so far, which give each its own random numbers."""
        return jnp.zeros(count, jnp.int32)
