"""`Demonstrations`: an expert's steps as plain arrays."""

import os
from pathlib import Path
from typing import Annotated, Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.core import files
from pgjax.core.config import Config, Leaves
from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.spec import Box, Space, Spec

_FLAGS = ("terminated", "truncated")
# Recorded actions may pass a bound by the rounding of another precision.
_SLACK = 1e-5


class Demonstrations(Config):
    """N steps, episode after episode: `obs [N, ...]` and `action [N, ...]`.

    Inverse RL also needs `next_obs`, `terminated` and `truncated`. No algorithm reads `reward`.
    """

    obs: Leaves
    action: Leaves
    next_obs: Leaves = None
    terminated: Leaves = None
    truncated: Leaves = None
    reward: Leaves = None

    def validate(self) -> None:
        for name, value in self.fields().items():
            if value is not None or name in ("obs", "action"):
                self.__dict__[name] = array = _numbers(name, value)
                if len(array) != len(self.obs):
                    raise InputError(
                        f"demonstrations: {name} has {len(array)} steps, "
                        f"but obs has {len(self.obs)}"
                    )

    def __len__(self) -> int:
        return len(self.obs)

    def save(self, path: str | Path) -> None:
        """Write an `.npz` archive with one array for each field."""
        files.write_arrays(Path(path), {k: x for k, x in self.fields().items() if x is not None})

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read an archive from `save` or `numpy.savez`. Arrays with other names are ignored."""
        with files.open_arrays(Path(path)) as archive:
            stored = {name.lower(): name for name in archive}
            for required in ("obs", "action"):
                if required not in stored:
                    found = ", ".join(archive) or "nothing"
                    raise InputError(f"{path} has no array named {required}; it holds {found}")
            return cls(**{k: _member(archive, stored[k]) for k in cls.defaults() if k in stored})

    def check_fit(self, spec: Spec) -> None:
        """Raise `InputError` unless the arrays belong to these spaces."""
        _check_members("obs", self.obs, spec.observation, bounded=False)
        _check_members("action", self.action, spec.action, bounded=True)
        if self.next_obs is not None:
            _check_members("next_obs", self.next_obs, spec.observation, bounded=False)

    def sample(self, key: Key, count: int, spec: Spec) -> tuple[jax.Array, jax.Array]:
        """`count` observations and their actions, drawn with replacement."""
        rows = jax.random.randint(key, (count,), 0, len(self))
        obs, action = (
            jnp.asarray(array)[rows].reshape(count, *space.shape).astype(space.dtype)
            for array, space in ((self.obs, spec.observation), (self.action, spec.action))
        )
        return obs, action


def _member(archive: Any, name: str) -> np.ndarray:
    try:
        return archive[name]
    except ValueError as error:  # an array of Python objects, which only unpickling could read
        raise InputError(f"demonstrations: {name} must be an array of numbers: {error}") from error


def _numbers(name: str, value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"demonstrations: {name} is ragged; concatenate the episodes") from error
    if array.dtype.kind not in "biuf" or not array.ndim or not array.size:
        raise InputError(f"demonstrations: {name} must be an array of numbers with a row a step")
    if not np.isfinite(array).all():
        step = np.argwhere(~np.isfinite(array))[0, 0]
        raise InputError(f"demonstrations: {name} holds NaN or infinity at step {step}")
    if name in _FLAGS and (array.size != len(array) or not np.isin(array, (0, 1)).all()):
        raise InputError(f"demonstrations: {name} must be one true or false for each step")
    return array.astype(bool).ravel() if name in _FLAGS else array


def _check_members(name: str, array: Any, space: Space, bounded: bool) -> None:
    # A column stands for a scalar, and the other way round.
    if array.shape[1:] != space.shape and not {array.shape[1:], space.shape} <= {(), (1,)}:
        raise InputError(
            f"demonstrations: {name} has shape {array.shape}, but the environment's "
            f"{space} needs {(len(array), *space.shape)}"
        )
    if not isinstance(array, np.ndarray) or (isinstance(space, Box) and not bounded):
        return
    values = array.reshape(len(array), *space.shape)
    if isinstance(space, Box):
        low, high = space.bounds
        wrong, allowed = (values < low - _SLACK) | (values > high + _SLACK), f"[{low}, {high}]"
    else:
        wrong, allowed = (values < 0) | (values >= space.n) | (values % 1 != 0), str(space)
    if wrong.any():
        step = np.argwhere(wrong)[0, 0]
        raise InputError(
            f"demonstrations: {name} is {values[step]} at step {step}, not in {allowed}"
        )


def _check(name: str, value: Any) -> Any:
    if isinstance(value, str | os.PathLike):
        return Demonstrations.load(os.fspath(value))
    if not isinstance(value, Demonstrations | None):
        raise InputError(f"{name} must be pgjax.Demonstrations or the path of an .npz file")
    return value


DemonstrationsOrPath = Annotated[Any, _check]
