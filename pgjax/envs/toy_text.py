"""Reading the tables of Gymnasium's toy-text environments. Gymnasium itself is not imported."""

import copy
from typing import Any

import numpy as np

from pgjax.core.deferred import csgraph, sparse
from pgjax.core.errors import InputError
from pgjax.envs.layout import DOWN, LEFT, RIGHT, UP, Layout

# Gymnasium's wrappers that leave observations, actions and rewards as they are.
_TRANSPARENT = (
    *("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics"),
    *("RecordVideo", "RenderCollection", "HumanRendering"),
)


def arguments(env: Any) -> dict[str, Any]:
    """The arguments of `FiniteMDP` for `P[s][a] = [(probability, s′, reward, terminated), ...]`."""
    inner = getattr(env, "unwrapped", env)
    if not hasattr(inner, "P") or not hasattr(inner, "initial_state_distrib"):
        raise InputError(
            f"{inner!r} has no transition table; from_gymnasium needs an environment with P and "
            "initial_state_distrib, such as gymnasium.make('FrozenLake-v1')"
        )
    if getattr(inner, "fickle_passenger", False):
        raise InputError("Taxi's table leaves out the fickle passenger; switch that option off")
    limit = _time_limit(env, inner)
    states, actions = len(inner.P), len(inner.P[0])
    if not _is_gymnasiums(type(inner)):
        _check_table(inner, states, actions)
    width = max(len(inner.P[s][a]) for s, a in np.ndindex(states, actions))
    # The last state is a spare ending, for tables that need one.
    table: np.ndarray = np.zeros((states + 1, actions, width, 4))
    for s, a in np.ndindex(states, actions):
        table[s, a, : len(inner.P[s][a])] = inner.P[s][a]
    probs, successors, rewards, ends = table.transpose(3, 0, 1, 2)
    successors, ends = successors.astype(int), (ends > 0) & (probs > 0)
    start = np.append(inner.initial_state_distrib, 0)

    # Gymnasium marks transitions as final, and we mark states. An ending that enters a state
    # in which play can also go on is sent to the spare state instead.
    playable = _playable(successors, (probs > 0) & ~ends, start)
    successors = np.where(ends & playable[successors], states, successors)
    terminal = np.isin(np.arange(states + 1), successors[ends])
    count = states + terminal[states]
    spec = getattr(env, "spec", None)
    return {
        "transitions": probs[:count],
        "rewards": rewards[:count],
        "successors": successors[:count],
        "start": start[:count],
        "terminal": terminal[:count],
        "name": spec.id if spec else type(inner).__name__,
        "layout": _layout(inner),
    } | ({"max_steps": limit} if limit else {})


def _is_gymnasiums(cls: type) -> bool:
    return cls.__module__.startswith("gymnasium.")


def _time_limit(env: Any, inner: Any) -> int | None:
    """The tightest limit among the wrappers. Any that could change the task is refused."""
    limits = [getattr(getattr(env, "spec", None), "max_episode_steps", None)]
    while env is not inner:
        name = type(env).__name__
        if name not in _TRANSPARENT or not _is_gymnasiums(type(env)):
            raise InputError(
                f"the transition table knows nothing of the wrapper {name}; leave it off, and "
                "change the MDP instead, as in mdp.replace(rewards=...)"
            )
        limits.append(vars(env).get("_max_episode_steps"))
        env = env.env
    return min(filter(None, limits), default=None)


def _check_table(env: Any, states: int, actions: int) -> None:
    """A user's `reset` and `step` must do what the table says. Each pair is tried once."""
    if not hasattr(env, "step"):
        return
    env, owner = copy.copy(env), type(env).__name__
    env.render_mode = None
    state: Any = None
    for count, (placed, action) in enumerate(np.ndindex(states, actions)):
        if state is None:
            state = env.reset(seed=count)[0]
            if not (np.isscalar(state) and state in np.flatnonzero(env.initial_state_distrib)):
                raise InputError(
                    f"{owner}.reset gives {state!r}, which initial_state_distrib rules out; "
                    "make the two agree"
                )
        if hasattr(env, "s"):  # where Gymnasium's toy-text environments keep their state
            env.s = state = placed
        successor, reward, terminated, truncated, _ = env.step(action)
        if not any(
            chance
            and np.array_equal(to, successor)
            and np.isclose(paid, reward)
            and ends == terminated
            for chance, to, paid, ends in env.P[state][action]
        ):
            raise InputError(
                f"{owner}.step leads from state {state!r} by action {action} to {successor!r} with "
                f"reward {reward:g}, which P does not list; make the two agree"
            )
        state = None if terminated or truncated else successor


def _playable(successors: np.ndarray, goes_on: np.ndarray, start: np.ndarray) -> np.ndarray:
    edges = goes_on.nonzero()[0], successors[goes_on]
    graph = sparse.csr_matrix((np.ones(len(edges[0])), edges), (len(start), len(start)))
    return np.isfinite(csgraph.dijkstra(graph, indices=start.nonzero()[0], min_only=True))


def _layout(env: Any) -> Layout | None:
    if type(env).__name__ == "FrozenLakeEnv":
        return Layout([b"".join(row).decode() for row in env.desc], (LEFT, DOWN, RIGHT, UP))
    if type(env).__name__ == "CliffWalkingEnv":
        return Layout(["." * 12] * 3 + ["S" + "C" * 10 + "G"])
    return None
