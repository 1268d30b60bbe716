"""Names for algorithms, as the command line, presets and results use them."""

from typing import Any

import jax
import numpy as np

from pgjax.core.errors import InputError, lookup

_REGISTRY: dict[str, tuple[Any, dict[str, Any]]] = {}
_BUILT_IN: set[str] = set()


def register(name: str, cls: type, **fields: Any) -> None:
    """Name an algorithm class or, with `fields`, a variant of one."""
    if name.strip().lower().replace("_", "-") in _BUILT_IN:
        raise InputError(f"{name!r} is the name of a built-in algorithm; choose another")
    _REGISTRY[name] = (cls, fields)


def reserve_names() -> None:
    """Keep the names registered so far from being taken over."""
    _BUILT_IN.update(_REGISTRY)


def algorithm_names() -> list[str]:
    """Every registered name."""
    return sorted(_REGISTRY)


def algorithm(name: str, /, **fields: Any) -> Any:
    """The algorithm of this name, with its class's defaults and these changes."""
    cls, variant = _REGISTRY[lookup("algorithm", name, algorithm_names())]
    return cls(**variant).replace(**fields)


def name_of(algo: Any) -> str:
    """The most specific registered name that describes `algo`, or else its class's name."""
    fitting = [
        (len(variant), name)
        for name, (cls, variant) in _REGISTRY.items()
        if cls is type(algo) and all(_is(getattr(algo, k), v) for k, v in variant.items())
    ]
    return max(fitting)[1] if fitting else type(algo).__name__


def _is(value: Any, wanted: Any) -> bool:
    return not isinstance(value, jax.Array | np.ndarray) and value == wanted
