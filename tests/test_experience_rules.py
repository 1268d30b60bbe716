"""The clock, masked data, gradients of an update, and what no algorithm may silently ignore."""

import pickle

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from jax.flatten_util import ravel_pytree
from speed import quickly
from toys import assert_identical, taught

import pgjax as pg
from pgjax.training.loop import Logging
from pgjax.training.programs import program_for

KEY = jax.random.key(0)
CHAIN = pg.make("garnet", states=4, actions=2, max_steps=12)
POLE, SWING = pg.make("CartPole-v1"), pg.make("Pendulum-v1")
SGD = {"network": pg.Linear(), "optimizer": "sgd", "learning_rate": 0.1, "max_grad_norm": None}


def flat(tree):
    return ravel_pytree(tree)[0]


def made_up(env, shape, seed=0):
    rng, spec = np.random.default_rng(seed), env.spec

    def members(space):
        if isinstance(space, pg.Discrete):
            return rng.integers(space.n, size=shape)
        return rng.uniform(-1, 1, (*shape, *space.shape))

    obs, action, next_obs = map(members, (spec.observation, spec.action, spec.observation))
    ends = rng.random(shape) < 0.2
    return pg.Transition(obs, action, rng.normal(size=shape), next_obs, ends, np.zeros(shape, bool))


def test_the_clock_counts_each_step_once_whoever_gathered_it():
    algo = pg.QLearning(num_envs=2, num_steps=3)
    state, own = algo.collect(algo.init(KEY, CHAIN), CHAIN)
    state, more = algo.collect(state, CHAIN)
    counts = [int(state.steps)]
    brought = made_up(CHAIN, (5,))
    for batch in (own, more, brought, brought.replace(valid=np.arange(5) < 2)):
        state, _ = algo.update(state, batch)
        counts.append(int(state.steps))
    assert counts == [12, 12, 12, 17, 19] and int(algo.step(state, CHAIN)[0].steps) == 25


def test_an_update_takes_the_rate_from_the_start_of_its_batch():
    mdp = pg.FiniteMDP(np.ones((1, 1, 1)), np.ones((1, 1)))
    algo = pg.QLearning(gamma=0, learning_rate=pg.LinearSchedule(0.5, 0, 2))
    # The rates are 1/2 and 1/4, in a loop of either kind.
    batch, state = pg.Transition([0], [0], [1.0], [0], [False], [False]), algo.init(KEY, mdp)
    state = algo.update(algo.update(state, batch)[0], batch)[0]
    assert state.params == pg.train(algo, mdp, KEY, 2, evaluations=0)[0].params == 0.5 + 0.5 / 4


@pytest.mark.parametrize(
    "rate", [pg.LinearSchedule(0.5, 0, 100), optax.linear_schedule(0.5, 0, 100)]
)
def test_a_budget_past_the_end_of_a_schedule_is_refused(rate):
    algo = pg.QLearning(learning_rate=rate)
    state, _ = pg.train(algo, CHAIN, KEY, 100, evaluations=0)
    wrapped = taught(pg.GAIL(learner=algo), CHAIN)
    for attempt in (
        lambda: pg.train(algo, CHAIN, steps=50, state=state),
        lambda: pg.sweep(algo, CHAIN, 110),
        lambda: jax.vmap(lambda key: pg.train(wrapped, CHAIN, key, 110))(KEY[None]),
    ):
        with pytest.raises(pg.InputError, match="fallen to zero"):
            attempt()


MASKED = {
    "ppo": (pg.PPO(num_epochs=1, num_minibatches=1, normalize_rewards=True, **SGD), POLE),
    "recurrent-ppo": (pg.RecurrentPPO(num_epochs=1, num_minibatches=1, memory_size=2, **SGD), POLE),
    "npg": (pg.NPG(num_epochs=1, num_minibatches=1, normalize_observations=True, **SGD), POLE),
    "pqn": (pg.PQN(num_epochs=1, num_minibatches=1, **SGD), POLE),
    "dqn": (pg.DQN(learning_starts=0, buffer_size=8, **SGD), POLE),
    "reinforce": (pg.ReinforceBaseline(**SGD), POLE),
    "ac-lambda": (pg.ActorCriticLambda(**SGD), POLE),
    "lstd-ac": (pg.LSTDActorCritic(ridge=1.0, **SGD), POLE),
    "lstd": (pg.LSTD(td_lambda=0.5, ridge=1.0), POLE),
    "td": (pg.TD(td_lambda=0.5), CHAIN),
    "dagger": (taught(pg.DAgger(buffer_size=16, **SGD), POLE), POLE),
    "gail": (taught(pg.GAIL(learner=pg.A2C(**SGD), **SGD), POLE), POLE),
}


@pytest.mark.parametrize("name", MASKED)
def test_padding_and_what_follows_a_termination_are_inert(name):
    (algo, env), junk = MASKED[name], -7 if MASKED[name][1] is CHAIN else np.nan
    batch, valid = made_up(env, (10, 1)), np.arange(14)[:, None] < 10
    assert batch.terminated.any() and not batch.terminated[-1]

    def padded(x):
        return np.concatenate([x, np.full((4, *x.shape[1:]), junk if x.dtype == float else 7)])

    after_end = batch.terminated.reshape(10, *[1] * (batch.obs.ndim - 1))
    dirty = jax.tree.map(padded, batch.replace(next_obs=np.where(after_end, junk, batch.next_obs)))

    @quickly
    def learn(*batches):
        state = algo.init(KEY, env)
        states = state, *(algo.update(state, batch)[0] for batch in batches)
        return [
            flat((x.params, algo.unwrapped(x)[1].params, vars(x).get("normalizer"))) for x in states
        ]

    algo.check_values(jax.eval_shape(algo.init, KEY, env), dirty.replace(valid=valid))
    before, expected, found = learn(batch, dirty.replace(valid=valid))
    np.testing.assert_allclose(found, expected, 1e-3, 1e-4)
    assert np.abs(expected - before).max() > 1e-2


def test_an_injected_rate_follows_each_schedule_and_leaves_other_settings_alone():
    rates = {"learning_rate": pg.LinearSchedule(0.1, 0, 40), "critic_learning_rate": 0.3}
    usual = pg.TDActorCritic(network=pg.Linear(), optimizer="sgd", **rates)
    injected = usual.replace(optimizer=lambda x: optax.inject_hyperparams(optax.sgd)(x))

    def learned(algo):
        step = quickly(lambda x: algo.update(x, made_up(POLE, (10,)))[0])
        return flat(step(step(algo.init(KEY, POLE))).params)

    np.testing.assert_allclose(learned(injected), learned(usual), 1e-5)


def test_optimisers_that_accumulate_or_ask_for_the_loss():
    batch = made_up(POLE, (8,))

    def moves(optimizer, kind=pg.A2C):
        algo = kind(network=pg.Linear(), optimizer=optimizer)
        first = algo.init(KEY, POLE)
        step = quickly(lambda state: algo.update(state, batch)[0])
        return [bool(flat(state.params).any()) for state in (step(first), step(step(first)))]

    assert moves(optax.MultiSteps(optax.sgd(0.1), 2)) == [False, True]
    on_plateau = optax.chain(optax.sgd(0.1), optax.contrib.reduce_on_plateau())
    assert moves(on_plateau) == [True, True]
    with pytest.raises(pg.InputError, match=r"extra arguments.*value"):
        moves(on_plateau, pg.TDActorCritic)


@pytest.mark.parametrize("kind", [pg.PPO, pg.TRPO])
def test_an_overridden_policy_is_the_one_that_acts_and_the_one_that_learns(kind):
    class Tilted(kind):
        def policy(self, state, obs):
            return pg.Categorical(
                super().policy(state, obs).logits * jnp.array([0, 1]) + obs[..., :2]
            )

    algo = Tilted(network=pg.Linear(), num_steps=8, learning_rate=0.1)
    state, batch = algo.collect(algo.init(KEY, POLE), POLE)
    tilt = pg.Categorical(batch.obs[..., :2]).log_prob(batch.action)
    np.testing.assert_allclose(batch.log_prob, tilt, atol=1e-6)
    first, second = quickly(algo.update)(state, batch)[0].params["actor"]["head"]["kernel"].T
    assert second.any() and not first.any()


def test_an_update_that_would_freeze_its_schedules_is_refused_or_keeps_time():
    class Careless(pg.RolloutAlgorithm):
        epsilon: pg.types.Probability = 0.1

        def update(self, state, batch):
            return state, {}

    class Undecorated(pg.QLearning):
        def update(self, state, batch):
            return state.replace(params=state.params + state.steps_learned.to_float()), {}

    with pytest.raises(pg.InputError, match="compiled_update"):
        Careless().init(KEY, CHAIN)
    algo = Undecorated(num_steps=10)
    state = algo.init(KEY, CHAIN)
    for _ in range(3):
        state, _ = algo.update(*algo.collect(state, CHAIN))
    assert np.all(state.params == 0 + 10 + 20)


@pytest.mark.parametrize(
    "algo",
    [pg.DifferentialSarsa(), pg.TDActorCritic(reward_learning_rate=0.01, **SGD)],
    ids=["sarsa", "actor-critic"],
)
def test_an_average_reward_goes_on_past_a_termination(algo):
    # Action 0 earns 1 a step in short episodes, and action 1 earns 0.5 in long ones.
    moves = np.zeros((3, 2, 3))
    moves[0, 0, 2], moves[0, 1, 1], moves[1, :, 1:], moves[2, :, 2] = 1, 1, (0.9, 0.1), 1
    mdp = pg.FiniteMDP(moves, [[1, 0], [0.5, 0.5], [0, 0]], [1, 0, 0], [0, 0, 1])
    state, log = pg.train(algo, mdp, KEY, 50_000, evaluations=1, metrics=pg.exact.metrics)
    assert log["exact_return"] == pytest.approx(pg.exact.solve_average(mdp).gain, abs=0.02)
    with pytest.raises(pg.InputError, match="never terminates"):
        algo.update(state, pg.Transition([0], [0], [1.0], [2], [True], [False]))


def test_exact_metrics_see_through_wrappers_and_refuse_a_memory():
    inner = pg.QLearning(gamma=0.5)
    best = pg.exact.solve(CHAIN, 0.5).values @ CHAIN.start
    for algo in (pg.PerEpisode(inner), taught(pg.GAIL(learner=inner), CHAIN)):
        found = pg.exact.metrics(algo, algo.init(KEY, CHAIN), CHAIN)
        assert found["exact_return"] + found["policy_loss"] == pytest.approx(best, abs=1e-5)
    with pytest.raises(pg.InputError, match="has a memory"):
        pg.exact.metrics(pg.RecurrentPPO(), None, CHAIN)


def test_lstd_is_exact_with_features_that_are_large_and_redundant():
    walk = pg.make("random-walk")
    algo = pg.LSTD(gamma=1.0, features=lambda obs: 100 * jnp.append(jax.nn.one_hot(obs, 7), 1.0))
    state, log = pg.train(algo, walk, KEY, 300_000, evaluations=0)
    np.testing.assert_allclose(algo.value(state, np.arange(1, 6)), np.arange(1, 6) / 6, atol=0.01)
    assert not log["diverged"].any()


def test_evaluation_and_whole_episodes_meet_a_changing_task_as_it_stands():
    before, after = (pg.FiniteMDP(np.ones((1, 1, 1)), [[x]], max_steps=1) for x in (1.0, 2.0))
    _, log = pg.train(pg.DirectUtility(), pg.ChangingMDP(before, after, 15), KEY, 30, evaluations=3)
    assert log["eval_return"].tolist() == [1, 2, 2] and log["train_return"].tolist() == [1, 1.5, 2]


def test_each_episode_of_a_tree_search_has_its_own_noise():
    algo = pg.MCTS(simulations=2, depth=4)
    state = algo.replace(num_envs=8).init(KEY, CHAIN)
    running = jax.tree.map(lambda x: 0 * x, state.running)
    first, memory = algo.decide(state, running, False)
    second, _ = algo.decide(state, running.replace(memory=memory), False)
    assert len(np.unique(np.stack([first.values, second.values])[..., 0])) > 12


@pytest.mark.exhaustive
def test_gail_hurries_or_lingers_as_the_expert_does():
    # Action 1 ends the episode, so only the terminations say what the expert is after.
    corridor = pg.gridworld("S...G", max_steps=20)
    learner = pg.PPO(network=pg.Linear(), learning_rate=0.05, num_steps=32, entropy_coef=0)

    def score(action, **fields):
        teacher = pg.TD(target_policy=np.full(5, action))
        shown = pg.record(teacher, teacher.init(KEY, corridor), corridor, KEY, 2)
        algo = pg.GAIL(demonstrations=shown, learner=learner, network=pg.Linear(), **fields)
        _, log = pg.train(algo.replace(learning_rate=0.05), corridor, KEY, 15_000, evaluations=0)
        return log["episode_length"][-1]

    assert score(1) < 5 and score(0) > 19
    assert score(1, absorbing=False) > 10
    with pytest.raises(pg.InputError, match="needs the array terminated"):
        pg.GAIL(demonstrations=pg.Demonstrations([0], [0])).check_env(corridor)


@pytest.mark.parametrize("n_step", [1, 2])
def test_gail_never_replays_a_stored_reward(n_step):
    learner = pg.DQN(learning_starts=0, buffer_size=64, num_envs=1, n_step=n_step, **SGD)
    algo, batch = taught(pg.GAIL(learner=learner, **SGD), CHAIN), made_up(CHAIN, (8,))
    step = quickly(lambda state: algo.update(state, batch)[0])
    state = step(algo.init(KEY, CHAIN))
    replay = state.inner.replay
    spoilt = replay.replace(arrays=(replay.arrays[0].at[:, 2].set(1e6), replay.arrays[1]))
    assert np.all(spoilt.sample(KEY, 4).rows.reward == 1e6)
    later = step(state.replace(inner=state.inner.replace(replay=spoilt)))
    assert_identical(later.inner.params, step(state).inner.params)


def test_dagger_asks_an_expert_with_its_memory():
    class Parity(pg.RolloutAlgorithm):
        def initial_memory(self, state, count):
            return jnp.zeros(count, jnp.int32)

        def act(self, state, obs, memory, explore=False):
            return pg.EpsilonGreedy(jax.nn.one_hot(memory % 2, 2)), memory + 1

    expert = pg.Expert.of(Parity(), Parity().init(KEY, CHAIN), CHAIN)
    algo = pg.DAgger(expert=expert, expert_probability=1.0, num_envs=1, num_steps=7, **SGD)
    state, batch = algo.collect(algo.step(algo.init(KEY, CHAIN), CHAIN)[0], CHAIN)
    labels = algo.update(state, batch)[0].labelled.arrays[0][7:14, 1]
    assert batch.action.ravel().tolist() == labels.tolist() == [1, 0, 1, 0, 1, 0, 1]
    with pytest.raises(pg.InputError, match="has a memory"):
        expert(0)


def test_a_state_out_of_range_is_refused_or_flagged():
    class Drifting(pg.Env):
        """Leaves its range only after the trial in `make` has ended."""

        spec = property(lambda self: pg.Spec(pg.Discrete(2), pg.Discrete(2), 1))

        def reset(self, key):
            return jnp.int32(0), jnp.int32(0)

        def step(self, key, state, action):
            obs = jnp.where(state > 5000, 2, 0)
            return pg.Step(obs, state + 1, jnp.float32(1), obs, jnp.bool(False), jnp.bool(True))

    state, log = pg.train(pg.QLearning(), Drifting(), KEY, 8000, evaluations=2)
    assert log["diverged"].tolist() == [False, True]
    for query in (pg.QLearning().policy, pg.QLearning().value):
        with pytest.raises(pg.InputError, match=r"holds -1, which is not in Discrete\(2\)"):
            query(state, [0, -1])


def test_a_state_survives_pickle_and_orbax(tmp_path):
    algo = pg.QLearning()
    state = algo.init(KEY, CHAIN)
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "state", state)
        checkpointer.wait_until_finished()
        restored = checkpointer.restore(tmp_path / "state", state)
    for copy in (pickle.loads(pickle.dumps(state)), restored):
        assert_identical(algo.step(copy, CHAIN), algo.step(state, CHAIN))


def test_training_runs_with_jit_disabled_and_gives_the_same():
    algo = pg.QLearning()
    state, options = algo.init(KEY, CHAIN), {"steps": 1, "evaluations": 1, "episodes": 0}
    expected, _ = pg.train(algo, CHAIN, state=state, **options)
    with jax.disable_jit():
        found, _ = pg.train(algo, CHAIN, state=state, **options)
        with pytest.raises(pg.InputError, match=r"use pgjax\.train"):
            pg.sweep(algo, CHAIN, 2)
    np.testing.assert_allclose(found.params, expected.params, 1e-5)


def test_the_precision_of_products_reaches_the_compiled_program():

    algo = pg.BehaviourCloning(network=nn.Dense(64), demonstrations=pg.Demonstrations([0], [0]))
    usual = program_for(algo, CHAIN, Logging(0))
    with jax.default_matmul_precision("highest"):
        exact = program_for(algo, CHAIN, Logging(0))
    texts = [x.compiled(1, jax.devices()[0], False).advance.as_text() for x in (usual, exact)]
    assert ["highest" in text for text in texts] == [False, True]
