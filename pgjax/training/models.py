"""Fitting a dynamics model to recorded steps."""

import functools
import math
import os

import jax
import jax.numpy as jnp
import numpy as np

from pgjax._cpu.keys import run_key
from pgjax.core import checks, edits
from pgjax.core.counter import Counter
from pgjax.core.env import Env
from pgjax.core.errors import InputError
from pgjax.core.keys import Key, typed_key
from pgjax.core.schedules import value_at
from pgjax.core.spec import Spec
from pgjax.core.state import Metrics
from pgjax.core.transition import Transition
from pgjax.core.trees import Obs, Params, Tree, equal_rows, leading
from pgjax.envs.dynamics import DynamicsModel, Statistics
from pgjax.envs.learned import LearnedEnv
from pgjax.experience.datasets import check_dataset
from pgjax.experience.demonstrations import Demonstrations

_CHECKS = 20
# With fewer episodes to spare than this, single steps are held out in their place.
_SPARE_EPISODES = 4
_MOST_HELD_OUT = 10_000


def fit_model(
    data: Demonstrations | str | os.PathLike,
    env: Env | Spec,
    key: Key,
    model: DynamicsModel | None = None,
    updates: int = 4000,
    holdout: float = 0.2,
    starts: Obs = None,
) -> LearnedEnv:
    """Fit `model`, by default `DynamicsModel()`, and return it as an environment.

    Args:
        data: steps with `reward`, `next_obs` and `terminated`, as from `record`, or their file.
        env: gives the spaces, the time limit and the starts. It is never stepped. With a `Spec`,
            episodes start where those in the data do.
        updates: gradient steps, over which the model's step size falls to zero.
        holdout: the share of the data, up to 10,000 steps, that is not trained on. Each member
            keeps the weights that did best on one half of it. The other half gives the result's
            `held_out`: a root mean square error for each array of numbers, and the share of
            wrong predictions for indices and flags. With 0, all is trained on.
        starts: observations `[N, ...]` at which episodes begin instead.
    """
    if not isinstance(env, Env | Spec):
        raise InputError(f"env must come from pgjax.make(...) or be a Spec, not {env!r}")
    spec, key = env if isinstance(env, Spec) else env.spec, run_key(typed_key(key))
    model = checks.instance(DynamicsModel, {})("model", DynamicsModel() if model is None else model)
    updates = checks.size("updates", updates)
    holdout = checks.number("from 0 to 0.9", lambda x: (x >= 0) & (x <= 0.9))("holdout", holdout)
    steps, is_first = _steps(data, spec)
    if starts is None and isinstance(env, Spec):
        starts = jax.tree.map(lambda x: x[is_first], steps.obs)

    split_key, init_key, fit_key = jax.random.split(key, 3)
    parts = (
        jax.tree.map(lambda x, rows=rows: x[rows], steps) if len(rows) else None
        for rows in _split(split_key, is_first, holdout)
    )
    with edits.current((model, env)):
        model.check(spec)
        params, statistics = _init(model, spec, init_key)
        # Bad starts are refused here, before the long work.
        starts = LearnedEnv.of(model, params, statistics, env, starts).starts
        params, statistics, errors = jax.device_get(
            _fit(model, spec, updates, params, statistics, fit_key, *parts)
        )
    if not all(np.isfinite(x).all() for x in jax.tree.leaves(params)):
        raise InputError(
            "the model diverged; lower its learning_rate, and check that its simulator gives no NaN"
        )
    held_out = errors and {name: float(x) for name, x in errors.items() if not np.isnan(x)}
    return LearnedEnv.of(model, params, statistics, env, starts).replace(held_out=held_out)


def _steps(data: object, spec: Spec) -> tuple[Transition, np.ndarray]:
    """The data as `[N]` steps, and whether each begins an episode."""
    data = Demonstrations.load(os.fspath(data)) if isinstance(data, str | os.PathLike) else data
    if not isinstance(data, Demonstrations):
        raise InputError(
            f"data must be pgjax.Demonstrations or their file, not {type(data).__name__}"
        )
    check_dataset("fit_model", data, spec)
    steps = data.steps(spec)
    ends = data.terminated | (False if data.truncated is None else data.truncated)
    before = jax.tree.map(lambda x: jnp.roll(x, 1, 0), steps.next_obs)
    is_first = np.roll(ends, 1) | ~np.asarray(equal_rows(before, steps.obs, 1))
    is_first[0] = True
    return steps, is_first


def _split(key: Key, is_first: np.ndarray, holdout: float) -> list[np.ndarray]:
    """The rows to train on, to choose weights by, and to report on.

    Whole episodes are held out where possible, as a step's neighbours are nearly copies of it.
    """
    share = min(holdout, _MOST_HELD_OUT / len(is_first))
    has_episodes = share * is_first.sum() >= _SPARE_EPISODES
    group = np.cumsum(is_first) - 1 if has_episodes else np.arange(len(is_first))
    count = int(group[-1]) + 1
    each = math.ceil(share * count / 2)
    if 2 * each >= count:
        raise InputError(f"{len(group)} steps are too few for holdout={holdout}; set it to 0")
    rank = np.asarray(jax.random.permutation(key, count))[group]
    chosen = rank >= 2 * each, rank < each, (rank >= each) & (rank < 2 * each)
    return list(map(np.flatnonzero, chosen))


_init = jax.jit(lambda model, spec, key: model.init(spec, key), static_argnums=1)


@functools.partial(jax.jit, static_argnames=("spec", "updates"))
def _fit(
    model: DynamicsModel,
    spec: Spec,
    updates: int,
    params: Params,
    statistics: Statistics,
    key: Key,
    training: Transition,
    choosing: Transition | None,
    reporting: Transition | None,
) -> tuple[Params, Statistics, Metrics | None]:
    statistics = model.observe(spec, statistics, training)
    period = max(1, updates // _CHECKS)

    def draw(key: Key, count: int) -> Transition:
        rows = jax.random.randint(key, (count,), 0, len(training.reward))
        return jax.tree.map(lambda x: x[rows], training)

    def kept(best: Tree, params: Params) -> Tree:
        """For each member and each of its networks, the weights with the least −log p so far."""
        if choosing is None:
            return best[0], params
        least, chosen = {}, {}
        for stage, own in params.items():
            loss = jax.vmap(lambda x: model.losses(spec, x, statistics, choosing)[1])({stage: own})
            # NaN is taken, so that a diverged fit cannot pass for an early one.
            is_better = ~(loss >= best[0][stage])
            least[stage], chosen[stage] = jax.tree.map(
                lambda new, old, flags=is_better: jnp.where(leading(flags, new), new, old),
                (loss, own),
                (best[0][stage], best[1][stage]),
            )
        return least, chosen

    def update(done: jax.Array, carry: Tree) -> Tree:
        params, opt_state, best = carry
        rate = value_at(model.learning_rate, Counter.of(0) + done) * (1 - done / updates)
        params, opt_state, _ = model.gradient_step(
            spec, params, opt_state, statistics, draw, jax.random.fold_in(key, done), rate
        )
        is_due = (updates - 1 - done) % period == 0
        return params, opt_state, jax.lax.cond(is_due, kept, lambda same, _: same, best, params)

    best = dict.fromkeys(params, jnp.full(model.members, jnp.inf, np.float32)), params
    first = params, model.build_optimizer().init(params), best
    params = jax.lax.fori_loop(0, updates, update, first)[2][1]
    errors = None if reporting is None else model.errors(spec, params, statistics, reporting)
    return params, statistics, errors
