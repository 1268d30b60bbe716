"""Libraries that training does not need, and that take a second to import. Each loads when used.

Python 3.15's lazy imports can replace this file.
"""

import contextlib
import functools
import importlib
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any

from threadpoolctl import ThreadpoolController


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # as tools that look through a module's globals ask
            raise AttributeError(name)
        self.withdraw()
        return getattr(importlib.import_module(self.__name__), name)

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]


@contextlib.contextmanager
def deferring(*names: str) -> Iterator[None]:
    """A context in which another library's `import name` loads nothing yet."""
    stand_ins = [_StandIn(name) for name in names]
    for module in stand_ins:
        sys.modules.setdefault(module.__name__, module)
    try:
        yield
    finally:
        for module in stand_ins:
            module.withdraw()


@functools.cache
def thread_pools() -> ThreadpoolController:
    """Those of NumPy and of SciPy, whose LAPACK JAX calls. Only a loaded library is found."""
    importlib.import_module("scipy.linalg")
    return ThreadpoolController()


if TYPE_CHECKING:
    import pandas as pd
    from scipy import ndimage, optimize, sparse, special, stats
    from scipy.sparse import csgraph, linalg
else:
    pd = _StandIn("pandas")
    ndimage, optimize, sparse, special, stats, csgraph, linalg = (
        _StandIn(f"scipy.{name}")
        for name in "ndimage optimize sparse special stats sparse.csgraph sparse.linalg".split()  # noqa: SIM905
    )

__all__ = [
    "csgraph",
    "deferring",
    "linalg",
    "ndimage",
    "optimize",
    "pd",
    "sparse",
    "special",
    "stats",
    "thread_pools",
]
