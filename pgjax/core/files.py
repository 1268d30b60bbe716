"""Atomic files, and archives of named arrays. Nothing is pickled."""

import contextlib
import errno
import os
import uuid
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from pgjax.core.errors import InputError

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


def check_replaceable(path: Path, kind: str, is_ours: Callable[[list[str]], bool]) -> None:
    """Refuse to write over anything but an archive whose arrays' names pass `is_ours`."""
    if path.exists():
        with contextlib.suppress(DamagedFile, IsADirectoryError), open_arrays(path) as archive:
            if is_ours(archive.files):
                return
        raise InputError(f"{path} exists and does not hold {kind}; move it, or choose another name")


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
