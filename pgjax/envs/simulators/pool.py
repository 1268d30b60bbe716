"""The live simulators of this process, as a cache of episodes.

An episode is known by its digest. One that no simulator holds is played again from its seed.
"""

import atexit
import itertools
import threading
import warnings
from typing import NamedTuple

import numpy as np

from pgjax.core import worker
from pgjax.envs.simulators.live import Digest, Facts, Live, built
from pgjax.envs.simulators.recipe import Recipe

OVER = 2**31 - 1
"""The time of an episode that has ended, where no other follows."""

_FEWEST_SIMULATORS, _MOST_POOLS, _REMEMBERED = 8, 8, 4096


class Source(NamedTuple):
    """What a pool is made from."""

    key: str
    """Equal for sources whose simulators can stand in for each other."""
    recipe: Recipe
    facts: Facts


class Pool:
    """Simulators of one kind. It has room for twice the largest batch that it has served."""

    def __init__(self, source: Source) -> None:
        self._recipe, self._facts = source.recipe, source.facts
        self.name = source.recipe.name
        self._idle: list[Live] = []
        self._held: dict[Digest, list[Live]] = {}
        """Those in an episode, the longest unused first."""
        self._dropped: dict[Digest, None] = {}
        self._count, self._room, self._regrets = 0, _FEWEST_SIMULATORS, 0

    def expect(self, batch: int) -> None:
        self._room = max(self._room, 2 * batch)

    def begun(self, seed: int) -> Live:
        """A simulator at the start of this seed's episode."""
        if self._idle:
            live = self._idle.pop()
        elif self._held and self._count >= self._room + self._regrets:
            live = self._taken(oldest := next(iter(self._held)))
            self._dropped[oldest] = None
            if len(self._dropped) > _REMEMBERED:
                del self._dropped[next(iter(self._dropped))]
        else:
            live = Live(self._recipe, self._facts, built(self._recipe))
            self._count += 1
        return self.guarded(live, live.reset, seed)

    def at(self, digest: Digest, seed: int, actions: np.ndarray) -> Live | None:
        """A simulator in the episode after these actions, or None if it cannot be had again."""
        if digest in self._held:
            return self._taken(digest)
        if digest in self._dropped:  # it was not abandoned after all, so there is too little room
            del self._dropped[digest]
            self._regrets += 1
        if self._facts.repeats is not False:
            live = self.begun(seed)
            for action in actions:
                if live.terminated or live.truncated:
                    break
                self.guarded(live, live.step, action)
            if live.digest == digest:
                return live
            self.rest(live)
        warnings.warn(
            f"{self._recipe.name} does not repeat itself for a seed, so episodes that it no "
            "longer holds are cut short",
            stacklevel=1,
        )
        return None

    def guarded(self, live: Live, method: object, argument: object) -> Live:
        """Call one of its methods. A simulator that fails is never used again."""
        try:
            method(argument)  # type: ignore[operator]
        except BaseException:
            self._count -= 1
            live.close()
            raise
        return live

    def hold(self, live: Live) -> None:
        self._held.setdefault(live.digest, []).append(live)

    def rest(self, live: Live) -> None:
        self._idle.append(live)

    def close(self) -> None:
        for live in itertools.chain(self._idle, *self._held.values()):
            live.close()

    def _taken(self, digest: Digest) -> Live:
        alike = self._held[digest]
        return alike.pop() if len(alike) > 1 else self._held.pop(digest)[0]


_pools: dict[str, Pool] = {}
_lock = threading.RLock()


def _pool(source: Source, batch: int) -> Pool:
    pool = _pools.pop(source.key) if source.key in _pools else Pool(source)
    _pools[source.key] = pool  # the last used is closed last
    if len(_pools) > _MOST_POOLS:
        _pools.pop(next(iter(_pools))).close()
    pool.expect(batch)
    return pool


@atexit.register
def close_simulators() -> None:
    """Close every simulator that this process holds. States stay good, as episodes are replayed.

    It runs by itself when Python exits.
    """
    with _lock:
        while _pools:
            _pools.popitem()[1].close()


def close_named(name: str) -> None:
    """Close the simulators of this name, whatever their arguments."""
    with _lock:
        for key in [key for key, pool in _pools.items() if pool.name == name]:
            _pools.pop(key).close()


def _rows(arrays: list[np.ndarray], axes: int) -> list[np.ndarray]:
    """Views of the arrays with their first `axes` axes as one."""
    return arrays if axes == 1 else [x.reshape(-1, *x.shape[axes:]) for x in arrays]


def reset(source: Source, outputs: list[np.ndarray], inputs: list[np.ndarray]) -> None:
    """From seeds, fill in each episode's record and its first observation's parts."""
    episodes, *obs = _rows(outputs, inputs[0].ndim)
    with _lock:
        try:
            pool = _pool(source, len(episodes))
            for row, seed in enumerate(inputs[0].ravel().tolist()):
                live = pool.begun(seed)
                _write(live, row, episodes, obs)
                pool.hold(live)
        finally:
            worker.pulse[0] = 0


def step(
    source: Source, restarts: bool, outputs: list[np.ndarray], inputs: list[np.ndarray]
) -> None:
    """Step each episode, and begin the next if it ends and `restarts`.

    The inputs are each episode's record `(*digest, seed, time)` with the next seed, and its
    actions. The outputs are the new record, `(reward, terminated, truncated, *info)`, and the
    parts of `obs` and of `next_obs`.
    """
    axes = inputs[0].ndim - 1
    (records, actions), (episodes, numbers, *parts) = _rows(inputs, axes), _rows(outputs, axes)
    obs, next_obs = parts[: len(parts) // 2], parts[len(parts) // 2 :]
    with _lock:
        try:
            pool = _pool(source, len(records))
            for row, (first, second, seed, time, next_seed) in enumerate(records.tolist()):
                if time == OVER:
                    for array in numbers, *parts:
                        array[row] = 0
                    episodes[row], numbers[row, 2] = (0, 0, 0, OVER), 1
                    continue
                live = pool.at((first, second), seed, actions[row, :time])
                if live is None:
                    live, ended = pool.begun(next_seed), True
                    numbers[row] = 0, 0, 1, *[np.nan] * len(source.facts.info)
                else:
                    pool.guarded(live, live.step, actions[row, time])
                    ended = live.terminated or live.truncated
                    numbers[row] = live.reward, live.terminated, live.truncated, *live.scalars()
                for array, part in zip(next_obs, live.obs, strict=True):
                    array[row] = part
                if ended and restarts and live.time:
                    pool.guarded(live, live.reset, next_seed)
                _write(live, row, episodes, obs)
                if ended and not restarts:
                    episodes[row, 3] = OVER
                    pool.rest(live)
                else:
                    pool.hold(live)
        finally:
            worker.pulse[0] = 0


def _write(live: Live, row: int, episodes: np.ndarray, obs: list[np.ndarray]) -> None:
    episodes[row] = *live.digest, live.seed, live.time
    for array, part in zip(obs, live.obs, strict=True):
        array[row] = part
