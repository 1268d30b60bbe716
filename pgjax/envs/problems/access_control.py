"""A queue for servers."""

import math
from collections.abc import Sequence

import numpy as np

from pgjax.core import checks
from pgjax.core.errors import InputError
from pgjax.envs import tables
from pgjax.envs.finite import FiniteMDP
from pgjax.envs.registry import problem


@problem("access-control")
def access_control(
    servers: int = 10, free_probability: float = 0.06, payments: Sequence[float] = (1, 2, 4, 8)
) -> FiniteMDP:
    """Sutton and Barto's example 10.2: reject (action 0) or accept (1) the next customer.

    The state is `free servers · len(payments) + customer's kind`, and kinds are equally likely.
    After the decision each busy server, the one just taken included, frees with
    `free_probability`. It never terminates, and starts with every server free.
    """
    servers = checks.whole(1, 1000)("servers", servers)
    chance = checks.fraction("free_probability", free_probability)
    pay = tables.numbers("payments", payments)
    if pay.ndim != 1 or not pay.size:
        raise InputError(f"payments must be a list of numbers, not {payments!r}")
    states = (servers + 1) * len(pay)
    tables.require_table("the queue", states, 2, states)
    # freed[f, g]: the chance that f free servers become g.
    counts = np.arange(servers + 1)
    ways = [[math.comb(servers - f, g - f) if g >= f else 0 for g in counts] for f in counts]
    gained = np.maximum(counts - counts[:, None], 0)
    freed = np.array(ways, float) * chance**gained * (1 - chance) ** (servers - counts)

    free, kind = np.divmod(np.arange(states), len(pay))
    served = (free > 0)[:, None] * np.arange(2)
    transitions = freed[free[:, None] - served][..., free] / len(pay)
    start = (free == servers) / len(pay)
    return FiniteMDP(transitions, served * pay[kind, None], start, max_steps=10_000)
