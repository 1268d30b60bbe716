"""Locks that a killed process does not keep, on any file system."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

_LEASE_SECONDS = 20.0


@contextlib.contextmanager
def locked(path: Path, wait: bool) -> Iterator[None]:
    """Hold the lock at `path`. Unless told to `wait`, raise `filelock.Timeout` if it is in use.

    Where there is no `flock`, as on some clusters' shared disks, the holder keeps renewing a lease.
    Another node takes that over once it has seen it go unrenewed.
    """
    lock: filelock.BaseFileLock = filelock.FileLock(path, fallback_to_soft=False)
    try:
        lock.acquire(blocking=wait)
    except filelock.Timeout:
        raise
    except OSError:
        lock = filelock.SoftFileLease(path.with_suffix(".lease"), lease_duration=_LEASE_SECONDS)
        lock.acquire(timeout=-1 if wait else 1.5 * _LEASE_SECONDS)
    try:
        yield
    finally:
        lock.release()
