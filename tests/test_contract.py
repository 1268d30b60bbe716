"""What every registered algorithm must do. Nothing here may branch on an algorithm's name."""

import contextlib
import functools
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.key_reuse._core import check_key_reuse_jaxpr
from mctx._src import search as mctx_search
from speed import QUICK_TO_COMPILE
from toys import Nim, Walk, arrays, assert_identical, light, suits, taught

import pgjax as pg
from pgjax._cpu.digests import digest
from pgjax._cpu.jaxprs import prune
from pgjax._cpu.kernels import plain
from pgjax.experience import rollout

pytestmark = pytest.mark.exhaustive

STEPS = 2000
every_algorithm = pytest.mark.parametrize(
    "name", [pytest.param(n, marks=pytest.mark.xdist_group(n)) for n in pg.algorithm_names()]
)
every_class = pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.xdist_group(name))
        for name in sorted({type(pg.algorithm(n)): n for n in pg.algorithm_names()[::-1]}.values())
    ],
)


@functools.cache
def environments():
    return (
        pg.make("Pendulum-v1", max_steps_in_episode=20),
        pg.make("CartPole-v1", max_steps_in_episode=30),
        pg.make(Walk()),
        pg.make("garnet", states=5, actions=2, max_steps=12),
        pg.make("garnet", states=5, actions=2, features=4, active_features=2, max_steps=12),
    )


@functools.cache
def pairings(name):
    """The algorithm, with a teacher if it has a field for one, and each environment it suits."""
    pairs = [(taught(light(pg.algorithm(name)), env), env) for env in environments()]
    pairs = [pair for pair in pairs if suits(*pair)]
    if not pairs and suits(pg.algorithm(name), game := pg.make(Nim())):
        pairs = [(pg.algorithm(name), game)]
    assert pairs, f"no test environment suits {name}"
    return pairs


def train(algo, env, key=None, steps=STEPS, **options):
    return pg.train(algo, env, key, steps, evaluations=0, **options)


def nudged(algo):
    """Copies of the algorithm with one leaf changed, and that leaf's name."""
    pairs, structure = jax.tree.flatten_with_path(algo)
    leaves = [leaf for _, leaf in pairs]
    for index, (path, leaf) in enumerate(pairs):
        if np.ndim(leaf) == 0:
            for value in (0.5 * leaf, 0.01 * leaf, 2 * leaf) if leaf else (0.3,):
                changed = structure.unflatten([*leaves[:index], value, *leaves[index + 1 :]])
                yield jax.tree_util.keystr(path), changed


@functools.cache
def batch_of_runs(name, env_index, steps):
    """Under one jit and vmap: seeds 0 and 1 as they are, then each nudged copy with seed 0."""
    algo, env = pairings(name)[env_index]
    variants = [algo, algo, *(variant for _, variant in nudged(algo))]
    stacked = jax.tree.map(lambda *leaves: np.array(leaves, np.float32), *variants)
    keys = jax.vmap(jax.random.key)(jnp.array([0, 1] + [0] * (len(variants) - 2)))
    runs = jax.vmap(lambda algo, key: train(algo, env, key, steps))
    # A search or a gradient step at every step takes longer to run than to compile.
    is_heavy = {"simulations", "buffer_size"} & algo.fields().keys()
    return jax.jit(runs, compiler_options=None if is_heavy else QUICK_TO_COMPILE)(stacked, keys)


def lane(tree, index):
    return [leaf[index] for leaf in arrays(tree)]


@contextlib.contextmanager
def counting_compilations():
    events = []

    def listener(event, duration, **_):
        if event.endswith(("jaxpr_trace_duration", "backend_compile_duration")):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listener)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(listener)


@every_algorithm
def test_state_types_are_stable(name):
    for algo, env in pairings(name):
        assert algo.name == name
        state = jax.eval_shape(algo.init, jax.random.key(0), env)
        later, metrics = jax.eval_shape(algo.step, state, env)
        assert jax.tree.structure(later) == jax.tree.structure(state)
        assert jax.tree.leaves(later) == jax.tree.leaves(state)
        assert not any(leaf.weak_type for leaf in jax.tree.leaves(state))
        assert all(metric.shape == () for metric in metrics.values())

        def act(state, key, algo=algo, env=env):
            running = rollout.begin(env, key[None], algo.initial_memory(state, 1))
            return algo.decide(state, running, False)[0].sample(key)[0]

        action = jax.eval_shape(act, state, jax.random.key(0))
        assert (action.shape, action.dtype) == (env.spec.action.shape, env.spec.action.dtype)


@every_algorithm
def test_a_seed_alone_matches_that_seed_in_a_batch(name):
    algo, env = pairings(name)[0]
    states, logs = batch_of_runs(name, 0, STEPS)
    # Rounding differs between the two programs and grows, so compare the first logged row.
    _, log = train(algo, env, jax.random.key(1))
    for metric, values in log.items():
        np.testing.assert_allclose(logs[metric][1, 0], values[0], 2e-3, 1e-4, err_msg=metric)
    assert not log["diverged"].any()
    assert not all(map(np.array_equal, lane(states, 0), lane(states, 1), strict=True))


@every_algorithm
def test_every_swept_field_has_an_effect(name):
    algo = pairings(name)[0][0]
    fields = [field for field, _ in nudged(algo)]
    inert = set(fields)
    if pg.Box not in {type(env.spec.action) for _, env in pairings(name)}:
        inert.discard(".learner.init_std")  # of another algorithm's Gaussian policy
    for env_index in range(len(pairings(name))):
        if inert:
            states = batch_of_runs(name, env_index, STEPS)[0]
            first = lane(states, 0)
            for index, field in enumerate(fields):
                if not all(map(np.array_equal, first, lane(states, index + 2), strict=True)):
                    inert.discard(field)
    assert not inert


# Other values for the fields that are neither flags nor counts, nor numbers in use.
OTHER = {
    **dict.fromkeys(("network", "critic_network"), (pg.MLP((3,)), pg.Linear(bias=False))),
    **dict.fromkeys(("actor_view", "critic_view"), ("forward", "backward")),
    **dict.fromkeys(("target_policy", "behaviour_policy"), (np.array([[0.3, 0.7]]),)),
    "optimizer": ("sgd", "adam"),
    "features": (lambda obs: jnp.ones(2) * obs.sum(),),
    "action_features": (lambda obs, action: jnp.ones(2) * action,),
    "expert": (lambda obs: jnp.int32(0), lambda obs: jnp.zeros(1)),
    "loss": ("huber", lambda policy, sample, algo: policy.log_prob(sample.action) ** 2),
    "baseline": (1.0, lambda obs: jnp.ones(obs.shape[:-1])),
    "cell": ("lstm",),
    "exploration": (pg.Softmax(),),
    "expert_visits": (np.ones((5, 2)),),
    "head": ("quantile", "scalar"),
    "critics": (pg.Critics(3),),
    "reset_period": (1000.0,),
    "priorities": ("prioritized",),
    "noise_process": ("sticky",),
    "learner": (pg.A2C(),),
    "max_successors": (1,),
    "method": ("bfgs", "conjugate"),
    "objective": ("average_reward",),
    "reward": ("negative",),
    "search": ("puct",),
    "std": ("state",),
    "td_lambda": (0.3,),
    "traces": ("replacing",),
}


def program(algo, env):
    """A hash of all that decides the first update's state, and the actions."""

    def run(key):
        state = algo.step(algo.init(key, env), env)[0]
        running = rollout.begin(env, key[None], algo.initial_memory(state, 1))
        return state, algo.decide(state, running, False)[0].sample(key)

    traced = jax.make_jaxpr(run)(jax.random.key(0))
    return digest(prune(traced, [True] * len(traced.outvars))[0])


@every_class
def test_every_other_field_changes_the_program_or_is_refused(name):
    # At λ = 0 every kind of trace is the same.
    traced = {"td_lambda": 0.5} if "traces" in pg.algorithm(name).fields() else {}
    pairs = [(algo.replace(**traced), env) for algo, env in pairings(name)]
    usual = functools.cache(lambda index: program(*pairs[index]))

    def is_ignored(field, value):
        others = (
            {bool: (not value,), int: (2 * value,)}[type(value)] if isinstance(value, int) else ()
        )
        accepted = False
        for index, (algo, env) in enumerate(pairs):
            for other in others or OTHER.get(field, (0.5,)):
                with contextlib.suppress(pg.InputError), plain(True):
                    if not (isinstance(other, str) and other == value):
                        if program(algo.replace(**{field: other}), env) != usual(index):
                            return False
                        accepted = True
        return accepted

    algo = pairings(name)[0][0]
    swept = {field.split(".")[1] for field, _ in nudged(algo)} | {"demonstrations", "dataset"}
    assert not [k for k, x in algo.fields().items() if k not in swept and is_ignored(k, x)]


@every_class
def test_an_algorithm_has_one_base_and_help_for_every_field(name):
    cls = type(pg.algorithm(name))
    assert len(cls.__bases__) == 1
    assert sum("update" in vars(x) for x in cls.__mro__[1:] if x is not pg.Algorithm) <= 1
    assert all(cls.field_help().get(field) for field in cls.defaults())


@every_class
def test_a_gradient_goes_through_training_to_the_hyperparameters(name):
    algo, env = pairings(name)[0]

    def outcome(algo):
        state = train(algo, env, jax.random.key(0), 100)[0]
        return jnp.float32(sum(x.sum() for x in jax.tree.leaves(algo.unwrapped(state)[1].params)))

    slopes = jax.eval_shape(jax.grad(outcome, allow_int=True), algo)
    assert jax.tree.structure(slopes) == jax.tree.structure(algo)


@every_algorithm
def test_training_in_pieces_equals_training_in_one_go(name):
    algo, env = pairings(name)[0]
    whole, log = train(algo, env, jax.random.key(0))
    state, _ = train(algo, env, jax.random.key(0), 701)
    state, _ = train(algo, env, steps=3, state=state)
    state, _ = train(algo, env, steps=STEPS - 704, state=state)
    assert_identical(state, whole)
    assert int(state.steps) == log["step"][-1] >= STEPS


@every_algorithm
def test_new_hyperparameter_values_cause_no_new_trace(name):
    (algo, env), key = pairings(name)[0], jax.random.key(0)
    train(algo, env, key, 10)
    with counting_compilations() as events:
        train(jax.tree.map(lambda leaf: leaf if np.ndim(leaf) else leaf * 0.9, algo), env, key, 20)
    assert not events


checking_keys = jax.make_user_context(False)  # keeps these traces apart from all others


def with_untyped_keys(keys, *rest, simulate=mctx_search.simulate):
    """The checker takes the `select` that `vmap` puts in mctx's own loop for a second use."""
    return simulate(jax.vmap(lambda key: jax.random.bits(key, (2,)))(keys), *rest)


@mock.patch.object(mctx_search, "simulate", with_untyped_keys)
def check_keys(algo, env):
    def two_steps(key):
        return algo.step(algo.step(algo.init(key, env), env)[0], env)

    # A fused call hides its keys from the checker, and the plain forms draw the same numbers.
    with plain(True), checking_keys(True):
        traced = jax.make_jaxpr(two_steps)(jax.random.key(0))
    check_key_reuse_jaxpr(traced)


@every_algorithm
def test_no_key_is_used_twice(name):
    check_keys(*pairings(name)[-1])


@every_algorithm
def test_a_batch_of_the_wrong_shape_is_refused(name):
    algo, env = pairings(name)[0]
    state = jax.eval_shape(algo.init, jax.random.key(0), env)
    state, batch = jax.eval_shape(algo.collect, state, env)
    leaves, structure = jax.tree.flatten(batch)
    for index, leaf in enumerate(leaves[:2]):
        wrong = jax.ShapeDtypeStruct((*leaf.shape, 3), leaf.dtype)
        broken = structure.unflatten([*leaves[:index], wrong, *leaves[index + 1 :]])
        with pytest.raises(pg.InputError, match="shape"):
            jax.eval_shape(algo.update, state, broken)


def test_the_key_check_fails_for_reuse_planted_inside_a_rollout(monkeypatch):
    act_once = rollout.act_once

    def reusing(env, actor, running, action_key, env_keys):
        running, step, returns = act_once(env, actor, running, action_key, env_keys)
        return running, step.replace(reward=step.reward + jax.random.uniform(action_key)), returns

    pair = pg.QLearning(num_steps=4), environments()[3]
    check_keys(*pair)
    monkeypatch.setattr(rollout, "act_once", reusing)
    with pytest.raises(jax.errors.KeyReuseError):
        check_keys(*pair)
