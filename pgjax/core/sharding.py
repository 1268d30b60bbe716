"""One run over several devices: each steps its share of the environments, and of a minibatch."""

import contextlib
from collections.abc import Iterator, Sequence

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from pgjax.core.errors import InputError

_AXIS = "envs"

_mesh = jax.make_user_context(None)  # part of the key under which JAX keeps a trace


@contextlib.contextmanager
def over(devices: Sequence[jax.Device]) -> Iterator[NamedSharding]:
    """A context in which `shared_out` spreads arrays. It gives the place for all other arrays."""
    is_list = isinstance(devices, Sequence) and all(isinstance(x, jax.Device) for x in devices)
    if not is_list or not devices or len(set(devices)) < len(devices):
        raise InputError("devices must be a list of different devices, such as jax.devices()")
    mesh = Mesh(devices, (_AXIS,))
    with _mesh(mesh):
        yield NamedSharding(mesh, PartitionSpec())


def shared_out[T](tree: T) -> T:
    """The arrays, divided along their first axis among the devices of `over`, if there are any."""
    if (mesh := _mesh.value) is None:
        return tree
    sharding = NamedSharding(mesh, PartitionSpec(_AXIS))

    def divided(x: jax.Array) -> jax.Array:
        return x if len(x) % mesh.size else jax.lax.with_sharding_constraint(x, sharding)

    return jax.tree.map(divided, tree)
