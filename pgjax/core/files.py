"""Atomic files, and train states as named arrays. Nothing is pickled."""

import contextlib
import errno
import os
import uuid
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import jax
import numpy as np

from pgjax.core.errors import InputError
from pgjax.core.keys import is_key

Arrays = dict[str, np.ndarray]

# What reading a truncated, overwritten or missing archive raises.
_READ_ERRORS = (zipfile.BadZipFile, zlib.error, ValueError, KeyError, EOFError, FileNotFoundError)
# A log's header names all its metrics.
_MAX_HEADER = 2**24


class DamagedFile(InputError):
    """A stored file cannot be read."""


@contextlib.contextmanager
def atomic(path: Path, durable: bool = True, scratch: Path | None = None) -> Iterator[IO[bytes]]:
    """Write a file that appears whole or not at all, by way of `scratch` or its own folder."""
    temporary = (scratch or path.parent) / f"{path.name}.{uuid.uuid4().hex[:8]}.partial"
    try:
        with temporary.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_arrays(path: Path, arrays: Mapping[str, Any], **how: Any) -> None:
    """Store arrays as an `.npz` archive; `how` goes to `atomic`."""
    if unsafe := [name for name, array in arrays.items() if np.asarray(array).dtype.hasobject]:
        raise InputError(f"{unsafe[0]} holds Python objects, which only pickling could store")
    with atomic(path, **how) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Stored array in format")  # a long or Unicode header
        np.savez(file, **arrays)


@contextlib.contextmanager
def open_arrays(path: Path) -> Iterator[Any]:
    """Open an `.npz` archive. Each array's checksum is verified as it is read."""
    try:
        options: Any = {"allow_pickle": False, "max_header_size": _MAX_HEADER}
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, **options) as archive:
            yield archive
    except InputError:
        raise
    except (*_READ_ERRORS, NotImplementedError, RuntimeError) as error:
        problem = "missing" if isinstance(error, FileNotFoundError) else f"damaged ({error})"
        raise DamagedFile(f"{path} is {problem}") from error
    except OSError as error:
        if error.errno != errno.EINVAL:  # a damaged directory of members makes a seek fail
            raise
        raise DamagedFile(f"{path} is damaged ({error})") from error


def _named_leaves(state: Any) -> dict[str, Any]:
    pairs = jax.tree.leaves_with_path(state)
    return {f"state/{jax.tree_util.keystr(p, simple=True, separator='/')}": x for p, x in pairs}


def state_to_arrays(state: Any) -> Arrays:
    """A state's leaves on the host, each under its path: `state/params/actor/head/kernel`."""
    leaves = _named_leaves(state).items()
    return {name: np.array(jax.random.key_data(x) if is_key(x) else x) for name, x in leaves}


def _since_format_1(
    arrays: Mapping[str, Any], expected: Mapping[str, Any], leading: tuple[int, ...]
) -> dict[str, Any]:
    """A state of format 1, with zeros for the fields that it lacks."""
    added = {
        name: np.zeros(leading + leaf.shape, leaf.dtype)
        for name, leaf in expected.items()
        if name.endswith(("/pending", "/excess")) or "/running/memory" in name
    }
    return added | dict(arrays)


def state_from_arrays(arrays: Mapping[str, Any], like: Any, leading: tuple[int, ...] = ()) -> Any:
    """The state with the structure and, after the `leading` axes, the shapes of `like`."""
    expected = _named_leaves(like)
    if "state/pending" not in arrays:
        arrays = _since_format_1(arrays, expected, leading)
    if differing := set(expected) ^ {name for name in arrays if name.startswith("state/")}:
        raise InputError(f"the stored state does not fit the algorithm: see {min(differing)}")
    leaves = []
    for name, wanted in expected.items():
        leaf = arrays[name]
        if is_key(wanted):
            leaf = jax.random.wrap_key_data(leaf, impl=wanted.dtype._impl)
        elif leaf.dtype.kind == "V":  # NumPy stores bfloat16 as raw bytes
            leaf = leaf.view(wanted.dtype)
        if (leaf.shape, leaf.dtype) != (leading + wanted.shape, wanted.dtype):
            raise InputError(
                f"the stored {name} is {leaf.dtype}{list(leaf.shape)}, but the algorithm "
                f"and environment need {wanted.dtype}{list(leading + wanted.shape)}"
            )
        leaves.append(leaf)
    return jax.tree.unflatten(jax.tree.structure(like), leaves)
