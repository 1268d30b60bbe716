"""The checks on what an environment returns as it is played."""

import math
from collections.abc import Iterable

import numpy as np

from pgjax.core.errors import InputError
from pgjax.core.spaces import Box, Leaf
from pgjax.core.spec import MASK
from pgjax.envs.trial.play import LANES, Block
from pgjax.envs.trial.probe import Probe

# Enough endings to judge restarts by, and the fewest from which to conclude anything.
_KEPT_ENDINGS, _FEWEST_ENDINGS = 128, 8


def check_play(probe: Probe, blocks: Iterable[Block], limit: int, bounds: bool = False) -> int:
    """Raise `InputError` for a fault; with `bounds`, also for leaving a Box. Counts endings."""
    endings: _Endings | None = None
    for block in blocks:
        if endings is None:
            first = [part[0] for part in block.before]
            _check_observations(probe, probe.culprit("reset"), first, bounds)
            endings = _Endings(probe, _rows(first))
        _check_steps(probe, block, bounds)
        _check_limit(probe, block, limit)
        endings.add(block)
    assert endings is not None
    endings.check()
    return endings.count


def _check_steps(probe: Probe, block: Block, bounds: bool) -> None:
    method = probe.culprit("step")
    for name in "terminated", "truncated":
        flag = getattr(block, name)
        if (wrong := (flag < 0) | (flag != np.round(flag.astype(float)))).any():
            raise InputError(
                f"{method} returns {name} = {flag[wrong][0]:g}; return a bool, and check the order "
                "of the values"
            )
    if (wrong := ~np.isfinite(block.reward)).any():
        raise InputError(
            f"{method} returns the reward {block.reward[wrong][0]} at step {block.age[wrong][0]} "
            f"of an episode; {probe.reward_mend}"
        )
    # Nothing reads what follows a termination.
    goes_on = (
        ~block.done if getattr(probe.env, "time_limit_terminates", False) else block.terminated == 0
    )
    _check_observations(probe, method, [part[goes_on] for part in block.next_obs], bounds)
    _check_observations(probe, method, block.obs, bounds)
    for obs, next_obs in zip(block.obs, block.next_obs, strict=True):
        obs, next_obs = (x[~block.done].astype(float) for x in (obs, next_obs))
        if not np.allclose(obs, next_obs, rtol=1e-4, atol=1e-6):
            raise InputError(
                f"{method} returns an obs that differs from next_obs (gymnax's "
                "info['final_observation']) although the episode goes on; return the same "
                "observation in both, and transform both alike"
            )


def _check_observations(probe: Probe, method: str, parts: list[np.ndarray], bounds: bool) -> None:
    for (name, space), values in zip(probe.parts.items(), parts, strict=True):
        for wrong, mend in _faults(space, values.astype(float), bounds):
            if wrong.any():
                raise InputError(f"{method} returns {values[wrong][0]:g} in {name}, {mend}")
    spec = probe.env.spec
    if spec.has_mask:
        mask = probe.mask_in(parts)[MASK]
        flags = mask.reshape(-1, math.prod(spec.mask_shape)) != 0
        ends = np.cumsum(spec.action.sizes if spec.masks_each_choice else (0,))[:-1]
        if ((mask != 0) & (mask != 1)).any():
            raise InputError(
                f"{method} returns {MASK} with other values than 0 and 1; 1 allows an action"
            )
        if not all(part.any(-1).all() for part in np.split(flags, ends, -1)):
            raise InputError(
                f"{method} returns an {MASK} that allows nothing, though the task goes on; allow "
                "an action there, or terminate"
            )


def _faults(space: Leaf, values: np.ndarray, bounds: bool) -> Iterable[tuple[np.ndarray, str]]:
    yield ~np.isfinite(values), "which no learner can use; keep observations finite"
    if not isinstance(space, Box):
        last = np.array(getattr(space, "sizes", space.n)) - 1
        yield (
            ~space.holds(values) | (values != np.round(values)),
            f"but {space} holds the whole numbers from 0 to {last}; number the states "
            "from 0, or declare a larger space",
        )
        return
    if space.is_whole:
        yield (
            values != np.nan_to_num(values).astype(np.int64).astype(space.dtype),
            f"which its Box's dtype {space.dtype} cannot hold; declare float32, or convert it",
        )
    if space.binary:
        yield (values != 0) & (values != 1), "whose Box is binary; return 0 or 1, or drop binary"
    elif bounds:
        low, high = space.bounds
        slack = 1e-5 * (1 + np.abs(values))
        yield (
            (values < low - slack) | (values > high + slack),
            "which is outside the bounds of its Box; widen them, or clip the observation",
        )


def _check_limit(probe: Probe, block: Block, limit: int) -> None:
    if probe.has_unchosen_limit and (block.done & (block.terminated == 0)).any():
        raise InputError(
            f"{probe.env.name} inherits gymnax's time limit of one step; give make max_steps=, "
            "or declare max_steps_in_episode in its parameters"
        )
    overdue = (
        (block.age >= limit) & ~block.done if probe.must_end else (block.age > limit) & block.done
    )
    if overdue.any():
        raise InputError(
            f"{probe.culprit('step')} lets an episode run past its time limit of {limit:,} steps; "
            f"{probe.limit_mend}"
        )


def _rows(parts: list[np.ndarray]) -> np.ndarray:
    """Observations `[N, ...]` as `[N, D]`."""
    flat = [part.reshape(len(part), np.prod(part.shape[1:], dtype=int)) for part in parts]
    return np.concatenate(flat, 1, dtype=np.float32, casting="unsafe")


class _Endings:
    """Tells from the first endings whether `obs` restarts, and whether `next_obs` does not."""

    def __init__(self, probe: Probe, starts: np.ndarray) -> None:
        self.method, self.count = probe.culprit("step"), 0
        margin = np.ptp(starts, axis=0) / 2 + 1e-6
        self.low, self.high = starts.min(0) - margin, starts.max(0) + margin
        self.kept: list[list[np.ndarray]] = []
        self.lengths: list[list[int]] = [[] for _ in range(LANES)]

    def add(self, block: Block) -> None:
        done = block.done
        if self.count < _KEPT_ENDINGS:
            seen = [
                _rows([part[done] for part in x]) for x in (block.before, block.obs, block.next_obs)
            ]
            self.kept.append([*seen, block.terminated[done] != 0])
        for lane, lengths in enumerate(self.lengths):
            lengths += block.age[done[:, lane], lane].tolist()[: _KEPT_ENDINGS - len(lengths)]
        self.count += int(done.sum())

    def check(self) -> None:
        if self.count < _FEWEST_ENDINGS:
            return
        before, obs, next_obs, terminated = map(np.concatenate, zip(*self.kept, strict=True))
        same = (obs == next_obs).all(1)
        ended = [lengths for lengths in self.lengths if len(lengths) > _FEWEST_ENDINGS]
        is_stuck = bool(ended) and all(x[0] > 1 and set(x[1:]) == {1} for x in ended)
        if is_stuck or (same.all() and self._unlike_a_start(obs).all(0).any()):
            raise InputError(
                f"{self.method} does not begin a new episode after an ending; where terminated "
                "or truncated is set, return the obs and the state of a reset"
            )
        cut = ~terminated
        if cut.sum() >= _FEWEST_ENDINGS and same[cut].all():
            was_away = self._unlike_a_start(before[cut]).mean(0) > 0.75
            if (was_away & ~self._unlike_a_start(next_obs[cut]).any(0)).any():
                raise InputError(
                    f"{self.method} returns the next episode's first observation as next_obs "
                    "(gymnax's info['final_observation']); return the one from before the reset"
                )

    def _unlike_a_start(self, obs: np.ndarray) -> np.ndarray:
        return (obs < self.low) | (obs > self.high)
