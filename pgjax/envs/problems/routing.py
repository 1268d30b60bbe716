"""Finding the way to a target on uncertain roads."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.core import checks
from pgjax.core.text import constructible
from pgjax.envs import tables
from pgjax.envs.finite import FiniteMDP
from pgjax.envs.layout import Layout
from pgjax.envs.registry import problem

_ROADS = tuple(move for move in itertools.product((-1, 0, 1), repeat=2) if any(move))


@problem("stochastic-routing")
def stochastic_routing(size: int = 9, detour: float = 0.1) -> FiniteMDP:
    """A square town of `size` × `size` junctions, each with eight roads; the target is its centre.

    A road costs its length, in a unit of half the town's width. With probability `detour` a random
    road is taken in place of the chosen one. One that leaves the town is paid for but leads
    nowhere. The start is anywhere, and the observation is the offset (down, right) to the target.
    """
    size, detour = checks.whole(2)("size", size), checks.fraction("detour", detour)
    count, roads, unit = size * size, np.array(_ROADS), size // 2
    shape = count, len(roads), len(roads)
    tables.require_table("the town", *shape)
    places = np.stack(np.divmod(np.arange(count), size), -1)
    ahead = places[:, None] + roads
    is_inside = ((ahead >= 0) & (ahead < size)).all(-1)
    successors = np.where(is_inside, ahead @ (size, 1), np.arange(count)[:, None])
    is_target = (places == size // 2).all(-1)
    rows = ["".join(row) for row in np.where(is_target, "G", ".").reshape(size, size)]
    return FiniteMDP(
        np.broadcast_to((1 - detour) * np.eye(len(roads)) + detour / len(roads), shape),
        np.broadcast_to(-np.linalg.norm(roads, axis=-1) / unit, shape),
        terminal=is_target,
        features=(size // 2 - places) / unit,
        successors=np.broadcast_to(successors[:, None], shape),
        layout=Layout(rows, _ROADS),
    )


@constructible
def direct_distance_baseline(obs: jax.Array) -> jax.Array:
    """The return of a straight road to the target, as a `baseline` for REINFORCE."""
    return -jnp.linalg.norm(obs)
