"""Names for algorithms, as the command line, presets and results use them."""

import jax
import numpy as np

from pgjax.core.errors import InputError, lookup

_REGISTRY: dict[str, tuple[type, dict[str, object]]] = {}
_BUILT_IN: set[str] = set()


def register(name: str, cls: type, **fields: object) -> None:
    """Name an algorithm class or, with `fields`, a variant of one.

    >>> pg.register("far-sighted", pg.QLearning, gamma=0.999)
    >>> pg.algorithm("far-sighted").gamma
    0.999
    """
    if name.strip().lower().replace("_", "-") in _BUILT_IN:
        raise InputError(f"{name!r} is the name of a built-in algorithm; choose another")
    _REGISTRY[name] = (cls, fields)


def reserve_names() -> None:
    """Keep the names registered so far from being taken over."""
    _BUILT_IN.update(_REGISTRY)


def algorithm_names() -> list[str]:
    """Every registered name."""
    return sorted(_REGISTRY)


def registered(name: str) -> tuple[type, dict[str, object]]:
    """The class of this name, and the fields that make it this variant."""
    return _REGISTRY[lookup("algorithm", name, algorithm_names())]


def name_of(algo: object) -> str:
    """The most specific registered name that describes `algo`, or else its class's name."""
    fitting = [
        (len(variant), name)
        for name, (cls, variant) in _REGISTRY.items()
        if cls is type(algo) and all(_is(getattr(algo, k), v) for k, v in variant.items())
    ]
    return max(fitting)[1] if fitting else type(algo).__name__


def _is(value: object, wanted: object) -> bool:
    return not isinstance(value, jax.Array | np.ndarray) and value == wanted
