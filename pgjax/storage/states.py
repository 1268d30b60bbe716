"""Train states as named arrays."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from pgjax._cpu.keys import FAST
from pgjax.core.errors import InputError
from pgjax.core.files import Arrays
from pgjax.core.keys import is_key, kind_of_key
from pgjax.core.trees import Tree
from pgjax.storage.format_1 import is_format_1, upgraded_state
from pgjax.storage.paths import named_leaves

# Keys of another generator than pgjax's carry its name after this sign.
_KIND = "@"


def state_to_arrays(state: Tree) -> Arrays:
    """A state's leaves on the host, each under its path: `state/params/actor/head/kernel`."""
    arrays = {}
    for name, leaf in named_leaves(state).items():
        if is_key(leaf):
            name += "" if (kind := kind_of_key(leaf)) == FAST else _KIND + kind
            leaf = jax.random.key_data(leaf)
        arrays[name] = np.array(leaf)
    return arrays


def state_from_arrays(arrays: Mapping[str, Any], like: Tree, leading: tuple[int, ...] = ()) -> Tree:
    """The state with the structure and, after the `leading` axes, the shapes of `like`."""
    if is_format_1(arrays):
        arrays = upgraded_state(arrays, like, leading)
    expected = named_leaves(like)
    stored = {name.partition(_KIND)[0]: name for name in arrays if name.startswith("state/")}
    if differing := set(expected) ^ set(stored):
        raise InputError(f"the stored state does not fit the algorithm: see {min(differing)}")
    leaves = []
    for name, wanted in expected.items():
        leaf, dtype = arrays[stored[name]], wanted.dtype
        if is_key(wanted):
            leaf = jax.random.wrap_key_data(leaf, impl=stored[name].partition(_KIND)[2] or FAST)
            dtype = leaf.dtype
        elif leaf.dtype.kind == "V":  # NumPy stores bfloat16 as raw bytes
            leaf = leaf.view(dtype)
        if (leaf.shape, leaf.dtype) != (leading + wanted.shape, dtype):
            raise InputError(
                f"the stored {name} is {leaf.dtype}{list(leaf.shape)}, but the algorithm "
                f"and environment need {dtype}{list(leading + wanted.shape)}"
            )
        leaves.append(leaf)
    return jax.tree.unflatten(jax.tree.structure(like), leaves)
