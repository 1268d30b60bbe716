"""The brief trial that `make` runs once for each environment, and the long one."""

import dataclasses
import functools
import math
import weakref
from typing import Any, NamedTuple

import jax
import numpy as np

from pgjax.core.env import Env, is_traced
from pgjax.core.errors import InputError
from pgjax.envs.trial.blame import PURE
from pgjax.envs.trial.interface import check_interface, values_hash
from pgjax.envs.trial.play import BLOCK, LANES, Player
from pgjax.envs.trial.probe import Probe
from pgjax.envs.trial.values import check_play

_FEWEST_STEPS, _MOST_STEPS, _MOST_NUMBERS = 256, 2048, 2**27
_STEPS_FOR_NEW_VALUES = 2 * BLOCK
_LOWERED_LIMIT = 3
_REMEMBERED_VALUES = 4096

_passed: weakref.WeakValueDictionary[int, Env] = weakref.WeakValueDictionary()


@dataclasses.dataclass
class _Record:
    """What is known of the environments that share one structure."""

    player: Player | None = None
    is_playable: bool = False
    passed_values: set[bytes] = dataclasses.field(default_factory=set)


@functools.lru_cache(maxsize=32)
def _record(*structure: object) -> _Record:
    return _Record()


class Tried(NamedTuple):
    steps: int
    episodes: int


def try_briefly(probe: Probe) -> None:
    """Raise `InputError` if the environment breaks its declarations. A repeat is nearly free.

    One that calls back into Python is traced but not played, as that could have side effects.
    """
    env = probe.env
    if _passed.get(id(env)) is env or jax.config.jax_disable_jit:  # type: ignore[attr-defined]
        return
    leaves, structure = jax.tree.flatten(env)
    types = tuple((np.shape(x), str(getattr(x, "dtype", type(x)))) for x in leaves)
    record = _record(structure, types, jax.config.read("jax_enable_x64"))
    player = record.player
    if player is None:
        record.is_playable, player = check_interface(probe), Player(probe)
    if record.is_playable and not is_traced(env):
        values = values_hash(env)
        if not record.passed_values:
            _play(probe, player, _brief_steps(probe))
        elif values not in record.passed_values:
            check_play(probe, player.play(probe, env, _STEPS_FOR_NEW_VALUES), env.spec.max_steps)
        if len(record.passed_values) >= _REMEMBERED_VALUES:
            record.passed_values.clear()
        record.passed_values.add(values)
    record.player, _passed[id(env)] = player, env


def try_at_length(probe: Probe, steps: int | None = None) -> Tried:
    """Every check, over `steps` steps in all. Observations must also keep within their bounds."""
    check_interface(probe)
    player, limit = Player(probe), probe.env.spec.max_steps
    each = min(max(3 * limit, 4096), 2**16) if steps is None else math.ceil(steps / LANES)
    episodes = _play(probe, player, each, bounds=True)
    first, second = (next(player.play(probe, probe.env, 1)) for _ in range(2))
    if values_hash(first) != values_hash(second):
        raise InputError(f"{probe.culprit('step')} gives other results for the same keys; {PURE}")
    return Tried(LANES * BLOCK * math.ceil(each / BLOCK), episodes)


def _brief_steps(probe: Probe) -> int:
    numbers = LANES * sum(math.prod(space.shape) for space in probe.parts.values())
    wanted = max(2 * probe.env.spec.max_steps + 2, _FEWEST_STEPS)
    return max(1, min(wanted, _MOST_STEPS, _MOST_NUMBERS // numbers))


def _play(probe: Probe, player: Player, steps: int, bounds: bool = False) -> int:
    env: Any = probe.env
    episodes = check_play(probe, player.play(probe, env, steps), env.spec.max_steps, bounds)
    # Random play may never reach the limit, so the limit is brought down to it.
    if env.spec.max_steps > _LOWERED_LIMIT and (hurried := probe.with_limit(_LOWERED_LIMIT)):
        short, usual = (next(player.play(probe, x, 1)) for x in (hurried, env))
        if (short.age > _LOWERED_LIMIT).any():
            raise InputError(f"{probe.culprit('step')} ignores the time limit; {probe.limit_mend}")
        at_limit, row = short.age == _LOWERED_LIMIT, _LOWERED_LIMIT - 1
        ends_for_it = at_limit[row] & (usual.age[row] == _LOWERED_LIMIT) & ~usual.done[row]
        if ends_for_it.any() and short.terminated[at_limit].all() and not probe.may_end_at_limit:
            raise InputError(
                f"{probe.culprit('step')} folds the time limit into terminated, so the limit "
                "would be learnt as a true ending; leave it out or, if it is one, give make() "
                "time_limit_terminates=True"
            )
    return episodes
