"""The scores that normalise to 0 and 1 on each task."""

from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.analysis import selection
from pgjax.core import checks
from pgjax.core.env import Env
from pgjax.core.errors import InputError, lookup, quoted
from pgjax.core.spaces import Box
from pgjax.core.state import Running
from pgjax.experience.episodes import play
from pgjax.experience.exploration import greedy
from pgjax.experiments.labels import task_name
from pgjax.experiments.results import Results
from pgjax.experiments.score_table import places_by_method
from pgjax.ops.distributions import Deterministic, Distribution, UniformOr

End = float | str
"""A score, "random" for that of random actions, or the name of a method for its IQM."""
Bounds = Mapping[str, Sequence[End]] | Sequence[End]
"""A low and a high end for all environments, or a pair for each by name."""

_RANDOM_EPISODES, _AT_ONCE = 256, 16


def scales(results: Results, given: Bounds) -> dict[str, tuple[float, float]]:
    """For each task, by default, the worst and the best score that any run had at any time."""
    log, tasks = results.to_dataframe(), {k: task_name(x) for k, x in results.settings.items()}
    scores = log[results.score].where(~log["diverged"] & np.isfinite(log[results.score]))
    seen = scores.groupby(log["setting"].astype(str).map(tasks), sort=False).agg(["min", "max"])
    # Where every run failed, any scale will do.
    ends = seen.fillna({"min": 0.0, "max": 1.0}).itertuples()
    bounds = {task: (float(low), float(high)) for task, low, high in ends}
    envs = {tasks[setting]: record["env"] for setting, record in results.settings.items()}
    for name, pair in (
        given if isinstance(given, Mapping) else dict.fromkeys(bounds, given)
    ).items():
        name = lookup("environment", name, dict.fromkeys([*envs.values(), *envs]))
        if isinstance(pair, str) or np.ndim(pair) != 1 or len(pair) != 2:
            raise InputError(f"the bounds of {name} must be (low, high), not {quoted(pair)}")
        for task in (task for task in bounds if name in (task, envs[task])):
            bounds[task] = low, high = (
                _score(results, task, pair[0]),
                _score(results, task, pair[1]),
            )
            if not -np.inf < low < high < np.inf:
                raise InputError(f"the bounds of {task} must be (low, high), not {(low, high)}")
    return bounds


def _score(results: Results, task: str, end: End) -> float:
    if not isinstance(end, str) or checks.number_in(end) is not None:
        return float(checks.finite(f"a bound of {task}", end))
    places = {name: own[task] for name, own in places_by_method(results).items() if task in own}
    name = lookup(f"method on {task}", end, [*places, "random"])
    if name in places:
        runs = places[name].runs
        return float(selection.iqms(results.scoreboard().scores[runs[runs >= 0]]))
    ours = [k for k, x in results.settings.items() if task_name(x) == task and "sheet" not in x]
    if not ours:
        raise InputError(f"{task} has only imported scores; give its random score as a number")
    try:
        env = results.environment(ours[0])
    except InputError as error:
        raise InputError(f"give the random score of {task} as a number: {error}") from error
    return random_score(env)


def random_score(env: Env) -> float:
    """The mean return of actions drawn uniformly from those allowed."""
    spec = env.spec
    if isinstance(spec.action, Box) and not np.isfinite(np.array(spec.action.bounds)).all():
        raise InputError(f"{env.name} has unbounded actions; give its random score as a number")

    def actor(running: Running) -> tuple[Distribution, None]:
        count = len(running.returns)
        if isinstance(spec.action, Box):
            anything = Deterministic(jnp.zeros((count, *spec.action.shape)))
            return UniformOr(jnp.bool(True), anything, spec.action), None
        return greedy(
            spec.masked(jnp.zeros((count, spec.num_actions)), running.obs), spec, 1.0
        ), None

    keys = jax.random.split(jax.random.key(0), (_RANDOM_EPISODES // _AT_ONCE, _AT_ONCE))
    return float(jax.lax.map(lambda x: play(env, actor, x).returns, keys).mean())
