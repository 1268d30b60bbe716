"""Storing an agent without its replay buffers, which are nearly all of its size."""

from collections.abc import Collection

import jax
from flax import struct

from pgjax.core.errors import InputError
from pgjax.core.trees import Tree
from pgjax.experience.replay import Replay
from pgjax.storage.paths import named_leaves

_REFUSAL = (
    "this agent was stored without its replay, so it cannot train on as it would have; give its "
    "sweep keep_replay=True (--keep-replay), or fine-tune it with sweep(..., start=)"
)


class Unstored(struct.PyTreeNode):
    """Stands where a buffer was."""

    def __getattr__(self, name: str) -> Tree:
        if hasattr(Replay, name) or name in Replay.__dataclass_fields__:
            raise InputError(_REFUSAL)
        raise AttributeError(name)


def buffers(state: Tree) -> tuple[str, ...]:
    """How the names of each buffer's arrays begin."""
    parts = named_leaves(state, Replay)
    return tuple(f"{name}/" for name, part in parts.items() if isinstance(part, Replay))


def as_stored(like: Tree, names: Collection[str]) -> Tree:
    """The state, less the buffers that have no array among these names."""
    parts = named_leaves(like, Replay)
    gone = {x for x in buffers(like) if not any(name.startswith(x) for name in names)}
    structure = jax.tree.structure(like, lambda x: isinstance(x, Replay))
    return jax.tree.unflatten(
        structure, [Unstored() if f"{k}/" in gone else x for k, x in parts.items()]
    )


def require_buffers(state: Tree) -> None:
    """Refuse to train a state that was stored without them."""
    if any(isinstance(x, Unstored) for x in named_leaves(state, Unstored).values()):
        raise InputError(_REFUSAL)
