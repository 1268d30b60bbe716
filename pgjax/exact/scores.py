"""Scoring an agent exactly while it trains."""

import functools
from typing import Any

import jax
import numpy as np

from pgjax.core.env import Env
from pgjax.core.errors import InputError
from pgjax.core.state import TrainState
from pgjax.core.text import constructible
from pgjax.envs.finite import FiniteMDP
from pgjax.exact.average import average_values, iterate_average_policies
from pgjax.exact.chains import Chain, HostScalar, Model, Tables, distances, unknown
from pgjax.exact.control import iterate_policies
from pgjax.exact.prediction import truncated_sum
from pgjax.ops.host import on_host


@constructible
def metrics(algo: Any, state: TrainState, env: Env) -> dict[str, jax.Array]:
    """Exact scores of `algo.policy`, for `train(..., metrics=pg.exact.metrics)` and `sweep`.

    - `exact_return`: J from the start, discounted by `algo.gamma`.
    - `policy_loss`: the best J less that.
    - `value_error`: the root mean square error of `algo.value`, if it has one, over the states
      that can be reached. Learners of Q are held to V*, and the others to their policy's values.

    A learner of the average reward is scored by that and its differential values, and so is an MDP
    with no terminal state at γ = 1. Otherwise at γ = 1, a policy that may never end is scored over
    `max_steps` steps.
    """
    tables, names = Tables.of(env), ["exact_return", "policy_loss", "value_error"]
    assert isinstance(env, FiniteMDP)  # or it would have had no tables
    algo, state = algo.unwrapped(state)
    if algo.remembers:
        raise InputError(f"{algo.name} has a memory, so no table of its policy can be solved")
    probs = algo.policy(state, env.observations).probs
    try:
        values = algo.value(state, env.observations)
    except InputError:  # it has no critic
        values, names = unknown(env.num_states), names[:2]
    long_run = algo.maximizes != "start_value"
    score = functools.partial(_score, env.max_steps, hasattr(algo, "q_values"), long_run)
    gamma = getattr(algo, "gamma", 1.0)
    scores = on_host(score, unknown(3), tables, probs, values, gamma)
    if algo.maximizes == "average_value":
        scores = scores / (1 - gamma)
    return dict(zip(names, scores, strict=False))


def _score(
    max_steps: int,
    seeks_best: bool,
    long_run: bool,
    mdp: Tables,
    probs: np.ndarray,
    estimates: np.ndarray,
    gamma: HostScalar,
) -> np.ndarray:
    if not np.isfinite(probs).all():
        return unknown(3)
    model = Model(mdp)
    chain = model.follow(probs)
    is_average = long_run or (gamma == 1 and not model.endings.any())
    if is_average:
        earned, values, _ = average_values(model, chain)[0]
    else:
        values = _values(chain, gamma, max_steps)
        earned = model.start @ values
    content = tuple((x.tobytes(), x.dtype, x.shape) for x in mdp)
    best, best_values = _optimum(content, float(gamma), bool(is_average))
    if seeks_best:
        values, chain = best_values, model.follow(np.ones_like(probs))
    reached = np.isfinite(distances(chain.moves, model.start > 0)) & ~model.terminal
    errors = (estimates - values)[reached]
    # Differential values are defined only up to a constant.
    error = errors.std() if is_average else np.sqrt(np.mean(errors**2))
    return np.array([earned, best - earned, error])


def _values(chain: Chain, gamma: HostScalar, max_steps: int) -> np.ndarray:
    if gamma < 1 or not (endless := chain.endless).any():
        return chain.accumulate(chain.rewards, gamma)
    values = truncated_sum(chain.moves, chain.rewards, 1.0, max_steps)
    ends = np.isinf(distances(chain.moves.T, endless))
    if ends.any():
        part = Chain(chain.moves[ends][:, ends], chain.rewards[ends], chain.endings[ends])
        values[ends] = part.accumulate(part.rewards, gamma)
    return values


@functools.lru_cache(maxsize=8)
def _optimum(
    content: tuple[tuple[bytes, np.dtype, tuple[int, ...]], ...], gamma: float, is_average: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Cached by the tables' bytes, since every row of every run asks again."""
    model = Model(Tables(*(np.frombuffer(*array[:2]).reshape(array[2]) for array in content)))
    if is_average:
        return iterate_average_policies(model)[:2]
    try:
        values = iterate_policies(model, gamma).values
    except InputError:  # with gamma=1 there may be no best return
        values = unknown(model.shape[0])
    return model.start @ values, values
