"""`Demonstrations`: an expert's steps as plain arrays."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from pgjax.core import files
from pgjax.core.config import Config, Leaves
from pgjax.core.env import is_traced
from pgjax.core.errors import InputError, once_each
from pgjax.core.keys import Key
from pgjax.core.spaces import Box, Space, as_rows, batch_shape, cast, named_leaves
from pgjax.core.spec import Spec
from pgjax.core.transition import Transition, check_allowed, check_members
from pgjax.core.trees import Obs, Tree, where_rows
from pgjax.experience import minari

_FLAGS = ("terminated", "truncated")
_ALIASES = {
    "observations": "obs",
    "actions": "action",
    "rewards": "reward",
    "next_observations": "next_obs",
    "terminals": "terminated",
    "timeouts": "truncated",
}
# Recorded actions may pass a bound by the rounding of another precision.
_SLACK = 1e-5


class Labelled(NamedTuple):
    """Observations and an expert's actions: the batch of behaviour cloning."""

    obs: Obs
    action: jax.Array
    valid: jax.Array | None = None


def conform_labels(batch: Any, spec: Spec) -> Labelled:
    """Anything with `obs` and `action`, and perhaps `valid`, as `Labelled` with blank padding."""
    obs, action = (
        cast("batch.obs", batch.obs, spec.observation),
        cast("batch.action", batch.action, spec.action),
    )
    expected = batch_shape("batch.obs", obs, spec.observation) + spec.action.shape
    if action.shape != expected:
        raise InputError(f"batch.action has shape {action.shape}, but {expected} is expected")
    if (valid := getattr(batch, "valid", None)) is None:
        return Labelled(obs, action)
    valid = jnp.asarray(valid, bool)
    return where_rows(valid, Labelled(obs, action, valid))


def check_labels(batch: Any, spec: Spec) -> None:
    """Refuse known observations and actions that lie outside their spaces or their mask."""
    counted = True if getattr(batch, "valid", None) is None else batch.valid
    check_members("batch.obs", batch.obs, spec.observation, counted)
    check_members("batch.action", batch.action, spec.action, counted)
    check_allowed(batch.obs, batch.action, spec, counted)


class Demonstrations(Config):
    """N steps, episode after episode. Observations of a `Dict` space are dicts of arrays."""

    obs: Leaves
    """`[N, ...]`."""
    action: Leaves
    """`[N, ...]`."""
    next_obs: Leaves = None
    """For inverse and offline RL."""
    terminated: Leaves = None
    """For GAIL, and inverse and offline RL."""
    truncated: Leaves = None
    """For inverse RL."""
    reward: Leaves = None
    """For offline RL."""

    def validate(self) -> None:
        given = {k: x for k, x in self.fields().items() if x is not None or k in ("obs", "action")}
        nested = {k: dict(x) if isinstance(x, Mapping) and x else x for k, x in given.items()}
        arrays = {k: _numbers(k, x) for k, x in flatten_dict(nested, True, sep="/").items()}
        first = next(iter(arrays))
        for name, array in arrays.items():
            if len(array) != len(arrays[first]):
                raise InputError(
                    f"demonstrations: {name} has {len(array)} steps, "
                    f"but {first} has {len(arrays[first])}"
                )
        self.__dict__.update(unflatten_dict(arrays, sep="/"))

    def __len__(self) -> int:
        return len(self.action)

    def __add__(self, other: "Demonstrations") -> Self:
        """These steps, and then the other's."""

        def kind(array: np.ndarray) -> str:
            return f"shape {array.shape[1:]}" + " in bytes" * (
                array.dtype == np.uint8 and array.ndim > 2
            )

        mine, theirs = (jax.tree.map(kind, part.fields()) for part in (self, other))
        for name in (name for name in mine if mine[name] != theirs[name]):
            raise InputError(
                f"demonstrations: {name} has {mine[name] or 'nothing'} in one, and "
                f"{theirs[name] or 'nothing'} in the other"
            )
        return jax.tree.map(lambda *parts: np.concatenate(parts), self, other)

    def save(self, path: str | Path) -> None:
        """Write an `.npz` archive with an array for each field, or for each entry as `obs/NAME`."""

        def are_fields(names: list[str]) -> bool:
            return all(name.partition("/")[0] in self.fields() for name in names)

        files.check_replaceable(Path(path), "demonstrations alone", are_fields)
        given = {name: x for name, x in self.fields().items() if x is not None}
        files.write_arrays(Path(path), flatten_dict(given, sep="/"))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read an archive from `save` or `numpy.savez`, a Minari folder, or "minari:" and an id.

        An archive's arrays may have D4RL's names. Those with other names are ignored.
        """
        if str(path).startswith(minari.PREFIX) or Path(path).is_dir():
            return cls(**minari.read_minari(str(path)))
        with files.open_arrays(Path(path)) as archive:
            found = []
            for name in archive:
                field, slash, entry = name.partition("/")
                if (field := _ALIASES.get(field.lower(), field.lower())) in cls.defaults():
                    found.append((field + slash + entry, _member(archive, name)))
            fields = unflatten_dict(once_each(f"array of {path}", found), sep="/")
            for required in ("obs", "action"):
                if required not in fields:
                    held = ", ".join(archive) or "nothing"
                    raise InputError(f"{path} has no array named {required}; it holds {held}")
            return cls(**fields)

    def check_fit(self, spec: Spec) -> None:
        """Raise `InputError` unless the arrays belong to these spaces."""
        _check_members("obs", self.obs, spec.observation, bounded=False)
        _check_members("action", self.action, spec.action, bounded=True)
        if self.next_obs is not None:
            _check_members("next_obs", self.next_obs, spec.observation, bounded=False)
        if spec.has_mask and not is_traced(self):
            with jax.ensure_compile_time_eval():
                check_allowed(*self.labelled(spec)[:2], spec)

    def labelled(self, spec: Spec) -> Labelled:
        """All the observations and actions, in their spaces' shapes and dtypes."""
        return _in_spaces(self.obs, self.action, spec)

    def sample(self, key: Key, count: int, spec: Spec) -> Labelled:
        """`count` observations and their actions, drawn with replacement."""
        rows = jax.random.randint(key, (count,), 0, len(self))
        obs, action = jax.tree.map(lambda x: jnp.asarray(x)[rows], (self.obs, self.action))
        return _in_spaces(obs, action, spec)

    def steps(self, spec: Spec) -> Transition:
        """All the steps `[N]`, which need `next_obs` and `terminated`. None is truncated.

        Their rewards are zero if none were recorded.
        """
        next_obs = as_rows(cast("next_obs", self.next_obs, spec.observation), spec.observation)
        (obs, action, _), never = self.labelled(spec), jnp.zeros(len(self), bool)
        reward = jnp.asarray(never if self.reward is None else self.reward, np.float32).ravel()
        return Transition(obs, action, reward, next_obs, jnp.asarray(self.terminated, bool), never)

    def sample_steps(self, key: Key, count: int, spec: Spec) -> Transition:
        """`count` of the `steps`, drawn with replacement."""
        rows = jax.random.randint(key, (count,), 0, len(self))
        return jax.tree.map(lambda x: jnp.asarray(x)[rows], self).steps(spec)


def _in_spaces(obs: Obs, action: Tree, spec: Spec) -> Labelled:
    obs, action = cast("obs", obs, spec.observation), cast("action", action, spec.action)
    return Labelled(as_rows(obs, spec.observation), as_rows(action, spec.action))


def _member(archive: Mapping[str, np.ndarray], name: str) -> np.ndarray:
    try:
        return archive[name]
    except ValueError as error:  # an array of Python objects, which only unpickling could read
        raise InputError(f"demonstrations: {name} must be an array of numbers: {error}") from error


def _numbers(name: str, value: object) -> np.ndarray:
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


def _check_members(field: str, value: Tree, whole: Space, bounded: bool) -> None:
    for name, array, space in named_leaves(f"demonstrations: {field}", value, whole):
        # A column stands for a scalar, and the other way round.
        if array.shape[1:] != space.shape and not {array.shape[1:], space.shape} <= {(), (1,)}:
            raise InputError(
                f"{name} has shape {array.shape}, but the environment's {space} needs "
                f"{(len(array), *space.shape)}"
            )
        if not isinstance(array, np.ndarray):
            continue
        values, allowed = array.reshape(len(array), *space.shape), str(space)
        if not isinstance(space, Box):
            wrong = ~space.holds(values) | (values % 1 != 0)
        elif bounded:
            low, high = space.bounds
            wrong, allowed = (values < low - _SLACK) | (values > high + _SLACK), f"[{low}, {high}]"
        elif array.dtype == np.uint8 and not space.is_whole:  # pixels that were to be scaled
            wrong, allowed = values > space.bounds[1], f"the bounds of {space}"
        else:
            wrong = space.is_whole & (values != values.astype(space.dtype))
        if wrong.any():
            step = np.argwhere(wrong)[0, 0]
            shown = values[step] if values[step].size <= 8 else values[wrong][0]
            raise InputError(f"{name} is {shown} at step {step}, not in {allowed}")


def _check(name: str, value: object) -> Demonstrations | None:
    if isinstance(value, str | os.PathLike):
        return Demonstrations.load(os.fspath(value))
    if not isinstance(value, Demonstrations | None):
        raise InputError(f"{name} must be pgjax.Demonstrations or the path of an .npz file")
    return value


DemonstrationsOrPath = Annotated[Any, _check]
"""`Demonstrations`, or what its `load` takes: an `.npz` file or a Minari data set."""


def check_demonstrations(name: str, shown: Demonstrations | None, spec: Spec) -> None:
    """Raise `InputError` unless the algorithm of this name has demonstrations that fit."""
    if shown is None:
        raise InputError(f"{name} needs demonstrations: a pgjax.Demonstrations or an .npz file")
    shown.check_fit(spec)
