"""Gradients of what was learned with respect to the hyperparameters, against finite differences."""

import jax
import jax.numpy as jnp
import pytest
from speed import quickly
from toys import Walk

import pgjax as pg

KEY, UPDATES = jax.random.key(0), 20
NET = pg.MLP((8,))
SWING = pg.make("Pendulum-v1", max_steps_in_episode=20)
ALGORITHMS = {
    "a2c": (
        pg.A2C(network=NET, num_envs=2, num_steps=4, optimizer="sgd", learning_rate=0.05),
        SWING,
    ),
    "ppo": (pg.PPO(network=NET, num_steps=4, num_epochs=1, learning_rate=0.003), SWING),
    "q-learning": (pg.QLearning(num_steps=10, epsilon=1.0), pg.make(Walk())),
    "dqn": (
        pg.DQN(network=NET, learning_starts=8, target_update_period=16, epsilon=1.0, batch_size=8),
        pg.make(Walk()),
    ),
    "pqn": (
        pg.PQN(network=NET, num_envs=4, num_steps=2, num_minibatches=1, learning_rate=0.01),
        pg.make(Walk()),
    ),
    "exact-npg": (pg.algorithm("exact-npg", learning_rate=0.05), pg.make("garnet", states=4)),
    "sac": (pg.SAC(network=NET, learning_starts=2, batch_size=8, learning_rate=0.01), SWING),
}


def by_update(algo, env):
    """On data that the hyperparameters do not affect."""
    fixed = jax.lax.stop_gradient(algo).replace(gamma=0.9)
    start = fixed.init(KEY, env)
    batches = jax.lax.scan(lambda state, _: fixed.collect(state, env), start, length=UPDATES)[1]
    return jax.lax.scan(algo.update, start, batches)[0]


def by_step(algo, env):
    return jax.lax.scan(
        lambda state, _: algo.step(state, env), algo.init(KEY, env), length=UPDATES
    )[0]


def by_train(algo, env):
    return pg.train(algo, env, KEY, UPDATES * algo.steps_per_iteration(), evaluations=0)[0]


@pytest.mark.parametrize(
    ("name", "learn"),
    [
        *(("a2c", learn) for learn in (by_update, by_step, by_train)),
        ("ppo", by_step),
        ("q-learning", by_train),
        ("dqn", by_update),
        ("pqn", by_update),
        ("exact-npg", by_step),
        ("sac", by_step),
    ],
)
@pytest.mark.exhaustive
def test_the_meta_gradient_of_gamma_matches_finite_differences(name, learn):
    algo, env = ALGORITHMS[name]

    def outcome(gamma):
        leaves = jax.tree.leaves(learn(algo.replace(gamma=gamma), env).params)
        flat = jnp.concatenate([leaf.ravel() for leaf in leaves])
        return flat @ jnp.cos(jnp.arange(len(flat)))

    both, width = quickly(jax.value_and_grad(outcome)), 2e-3
    slope = float(both(0.9)[1])
    difference = (both(0.9 + width)[0] - both(0.9 - width)[0]) / (2 * width)
    assert abs(slope) > 0.001 and slope == pytest.approx(float(difference), rel=0.02)


def assert_slope(outcome, at):
    both = quickly(jax.value_and_grad(outcome))
    difference = float(both(1.005 * at)[0] - both(0.995 * at)[0]) / (0.01 * at)
    assert abs(difference) > 0.001 and float(both(at)[1]) == pytest.approx(difference, rel=0.02)


@pytest.mark.parametrize(
    ("name", "field"),
    [("CartPole-v1", "length"), ("Acrobot-v1", "link_mass_1"), ("MountainCar-v0", "gravity")],
)
def test_a_gradient_reaches_the_parameters_of_gymnaxs_dynamics(name, field):
    env = pg.make(name)

    def outcome(value):
        changed, state = env.with_params(**{field: value}), env.reset(KEY)[1]
        for _ in range(2):
            step = changed.step(KEY, state, jnp.int32(0))
            state = step.state
        return step.obs[-1]

    assert_slope(outcome, float(env.parameters()[field]))


def test_a_gradient_goes_through_priorities():
    def outcome(alpha):
        replay = pg.experience.Replay.empty(0.0, 2).prioritized(alpha).add(jnp.zeros(2))
        both = replay.sample(KEY, 2)._replace(places=jnp.arange(2))
        return replay.reprioritize(both, jnp.array([1.0, 3.0])).sample(KEY, 50).weight.min()

    assert_slope(outcome, 0.6)
