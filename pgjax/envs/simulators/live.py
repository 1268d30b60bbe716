"""One running simulator, whose every output is checked."""

import contextlib
import hashlib
import math
import struct
import traceback
from typing import Any, Literal, NamedTuple

import numpy as np

from pgjax.core import worker
from pgjax.core.errors import RunError
from pgjax.envs.simulators.parts import MASK, Part, flat_mask, reader, writer
from pgjax.envs.simulators.recipe import Recipe

Digest = tuple[int, int]
"""64 bits that stand for an episode so far: its seed, its actions and all that they led to."""

_DIGEST, _OUTCOME = struct.Struct("ii"), struct.Struct("iif??")
_LARGEST = float(np.finfo(np.float32).max)


class Facts(NamedTuple):
    """What the first trial of a simulator found."""

    seen: tuple[Part, ...]
    acted: tuple[Part, ...]
    max_steps: int
    mask: Literal["info", "method"] | None = None
    """Where a mask comes from, unless it is part of the observation."""
    mask_shape: tuple[int, ...] = ()
    info: tuple[str, ...] = ()
    """The scalars of `info`."""
    repeats: bool | None = None
    """Whether a seed and the actions decide an episode. None if the trial failed."""
    sample: Digest = (0, 0)
    """How the episodes of the trial went, which shows most changes in a file that it reads."""
    made: str | None = None
    """The id in its `spec`."""
    class_name: str = ""
    versions: tuple[tuple[str, str], ...] = ()


def built(recipe: Recipe, renders: bool = False) -> Any:
    """`recipe.build()`, with the pulse set."""
    worker.pulse[0] = worker.BUILDING
    try:
        return recipe.build(renders)
    except (Exception, SystemExit) as error:
        raise _failure(recipe, _raised(error)) from error
    finally:
        worker.pulse[0] = 0


class Live:
    """After each call, the attributes describe the episode. The arrays last until the next call."""

    def __init__(self, recipe: Recipe, facts: Facts, env: Any) -> None:
        self.env, self._recipe, self._facts = env, recipe, facts
        self._readers, self._write = list(map(reader, facts.seen)), writer(env.action_space)
        self._is_cut = "max_steps" in recipe.options
        self._wants_masks = recipe.options.get("masks", True) and facts.acted[0].kind != "box"
        self.seed = self.time = 0
        self.digest: Digest = (0, 0)
        self.obs: list[np.ndarray] = []
        self.mask: np.ndarray | None = None
        self.info: dict[str, Any] = {}
        self.reward, self.terminated, self.truncated = 0.0, False, False

    def reset(self, seed: int) -> None:
        """Begin the episode of this seed."""
        self.seed, self.time, self.digest = seed, 0, (seed, 0)
        self.reward, self.terminated, self.truncated = 0.0, False, False
        outcome = self._call(self.env.reset, seed=seed)
        try:
            if not isinstance(outcome, tuple) or len(outcome) != 2 or not _is_info(outcome[1]):
                raise ValueError("something else than (obs, info)")
            self._observe(*outcome, b"")
        except ValueError as error:
            raise _failure(self._recipe, f"returned {error}") from None

    def step(self, action: np.ndarray) -> None:
        """Take an action, given as pgjax holds it."""
        self.time += 1
        outcome = self._call(self.env.step, self._write(action))
        try:
            if not isinstance(outcome, tuple) or len(outcome) != 5 or not _is_info(outcome[4]):
                raise ValueError("something else than (obs, reward, terminated, truncated, info)")
            obs, reward, terminated, truncated, info = outcome
            self.reward = reward if isinstance(reward, float) else _scalar("the reward", reward)
            if not abs(self.reward) <= _LARGEST:
                raise ValueError(f"the reward {reward}")
            self.terminated = terminated is not False and _flag("terminated", terminated)
            self.truncated = truncated is not False and _flag("truncated", truncated)
            if self.time >= self._facts.max_steps and not self.terminated:
                if not self._is_cut and not self.truncated:
                    raise ValueError("no ending at what seemed its time limit; set max_steps")
                self.truncated = True
            self._observe(obs, info, action.tobytes())
        except ValueError as error:
            raise _failure(self._recipe, f"returned {error}") from None

    def scalars(self) -> list[float]:
        """The known scalars of `info`, with NaN for those that this step lacks."""
        values = map(self.info.get, self._facts.info)
        return [x if isinstance(x, float) else number_or_nan(x) for x in values]

    def render(self) -> np.ndarray:
        """The simulator's own picture."""
        return self._call(self.env.render)

    def close(self) -> None:
        """Close it, whatever state it is in."""
        with contextlib.suppress(RunError):
            self._call(self.env.close)
        worker.pulse[0] = 0

    def _call(self, method: Any, *args: object, **named: object) -> Any:
        worker.pulse[0] = (self.seed << 32) + self.time + 1
        try:
            return method(*args, **named)
        except (Exception, SystemExit) as error:
            raise _failure(self._recipe, _raised(error)) from error

    def _observe(self, obs: Any, info: dict[str, Any], action: bytes) -> None:
        self.info = info
        try:
            self.obs = [read(obs) for read in self._readers]
        except ValueError:
            if not self.terminated:
                raise
            self.obs = [np.zeros(part.shape, part.held_as) for part in self._facts.seen]
        if self._facts.mask or self._facts.mask_shape:
            self._add_mask()
        elif MASK in info and self._wants_masks:
            raise ValueError(f"info[{MASK!r}], which its first reset did not; give it every time")
        outcome = _OUTCOME.pack(*self.digest, self.reward, self.terminated, self.truncated)
        content = b"".join([outcome, action, *[x.tobytes() for x in self.obs]])
        self.digest = _DIGEST.unpack(hashlib.blake2b(content, digest_size=8).digest())

    def _add_mask(self) -> None:
        facts = self._facts
        if facts.mask is None:
            mask = self.obs[[part.path for part in facts.seen].index((MASK,))]
        elif self.terminated:
            self.obs.append(mask := np.ones(facts.mask_shape, bool))
        else:
            given = self.given_mask(facts.mask)
            if given is None and not self.truncated:
                raise ValueError(f"no {MASK}, which its first reset did; give it every time")
            flags = np.ones(facts.mask_shape) if given is None else flat_mask(given)
            if flags.size != math.prod(facts.mask_shape) or not ((flags == 0) | (flags == 1)).all():
                raise ValueError(f"a mask that is not {facts.mask_shape} zeros and ones")
            self.obs.append(mask := flags.astype(bool).reshape(facts.mask_shape))
        self.mask = mask
        if not (mask.any() or self.terminated or self.truncated):
            raise ValueError("a mask that allows nothing, though the episode goes on")

    def given_mask(self, source: str) -> Any:
        """The mask from `info` or from `action_masks()`, as the simulator gives it."""
        if source == "method":
            return self._call(self.env.get_wrapper_attr("action_masks"))
        return self.info.get(MASK)


def number_or_nan(value: object) -> float:
    """A real scalar as a float, and NaN for anything else."""
    is_scalar = isinstance(value, int | float | np.generic | np.ndarray) and not np.ndim(value)
    return float(value) if is_scalar and np.asarray(value).dtype.kind in "biuf" else math.nan  # type: ignore[arg-type]


def _is_info(value: object) -> bool:
    return isinstance(value, dict)


def _scalar(name: str, value: Any) -> float:
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise ValueError(f"{name} as {array.dtype} of shape {array.shape}, not as one number")
    return float(array.item())


def _flag(name: str, value: Any) -> bool:
    if (number := _scalar(name, value)) not in (0, 1):
        raise ValueError(f"{name} = {number:g}, which is no bool; check the order of the values")
    return bool(number)


def _raised(error: BaseException) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    line = "" if "pgjax/envs" in frame.filename else f" ({frame.filename}, line {frame.lineno})"
    return f"raised {type(error).__name__}{line}: {' '.join(str(error).split())}"


def _failure(recipe: Recipe, what: str) -> RunError:
    return RunError(f"{recipe.name}, {worker.place(worker.pulse[0])}, {what}")
