"""The command line's cache of compiled programs: kept small, and mended when an entry is cut."""

import contextlib
import os
import re
import warnings
from pathlib import Path
from typing import Any

MAX_BYTES = 10**9

_VARIABLE = "JAX_COMPILATION_CACHE_DIR"
_ENTRY = re.compile(r"(.+)-[0-9a-f]{64}-cache")
_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '(.+?)'")


def use_compilation_cache() -> None:
    """Set through the environment, so that the user's own JAX settings win."""
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    if _VARIABLE in os.environ:
        return
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pgjax"
    os.environ[_VARIABLE] = str(folder)
    trim(folder, MAX_BYTES)
    show = warnings.showwarning

    # JAX compiles again when it cannot read an entry, but writes the result only if there is none.
    def mend(message: Warning | str, *details: Any, **named: Any) -> None:
        if not (found := _UNREADABLE.match(str(message))):
            return show(message, *details, **named)
        for path in _entries(folder):
            if path.name.startswith(f"{found[1]}-"):
                path.unlink(missing_ok=True)
        return None

    warnings.showwarning = mend


def trim(folder: Path, limit: int) -> None:
    """Delete the entries that have gone unused for longest, until the rest take `limit` bytes."""
    entries = []
    for path in _entries(folder):
        with contextlib.suppress(FileNotFoundError):  # another process is trimming too
            entries.append((path.stat(), path))
    for stat, path in sorted(entries, key=lambda x: -max(x[0].st_atime, x[0].st_mtime)):
        if (limit := limit - stat.st_size) < 0:
            path.unlink(missing_ok=True)


def _entries(folder: Path) -> list[Path]:
    return [path for path in folder.glob("*-cache") if _ENTRY.fullmatch(path.name)]
