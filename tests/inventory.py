"""Environments with dict observations, masks and several choices at once, as a user writes them."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np

import pgjax as pg

FLAG = {"dtype": bool}
PRICE, COST, HOLDING = np.array([3.0, 2.0]), 1.0, 0.2
DEMAND = np.array([0.1, 0.3, 0.4, 0.2])  # of 0 to 3 units, for each product


class Inventory(pg.Env):
    """Two products share a shelf of `ROOM` places. Each day 0 to 4 of each are ordered."""

    ROOM, DAYS = 4, 10

    @property
    def spec(self):
        seen = {
            "stock": pg.Box((2,), 0, self.ROOM),
            "day": pg.Discrete(self.DAYS + 1),
            "action_mask": pg.Box((5, 5), **FLAG),
        }
        return pg.Spec(pg.Dict(seen), pg.MultiDiscrete((5, 5)), self.DAYS)

    def observe(self, stock, day):
        fits = jnp.arange(5)[:, None] + jnp.arange(5) + stock.sum() <= self.ROOM
        return {"stock": stock.astype(jnp.float32), "day": day, "action_mask": fits}

    def reset(self, key):
        state = jnp.zeros(2, jnp.int32), jnp.int32(0)
        return self.observe(*state), state

    def step(self, key, state, action):
        stock, day = state[0] + action, state[1] + 1
        sold = jnp.minimum(stock, jax.random.choice(key, 4, (2,), p=DEMAND))
        reward = PRICE @ sold - COST * action.sum() - HOLDING * (stock - sold).sum()
        ended, later = day == self.DAYS, (stock - sold, day)
        state = jax.tree.map(lambda x: jnp.where(ended, 0, x), later)
        info = {"overfull": stock.sum() > self.ROOM, "sold": sold.sum()}
        seen = self.observe(*state), self.observe(*later)
        return pg.Step(seen[0], state, jnp.float32(reward), seen[1], ended, jnp.bool(False), info)


def inventory_value(combine):
    """The exact return when `combine` (max, mean) chooses among the allowed orders."""
    shelves = [x for x in itertools.product(range(5), repeat=2) if sum(x) <= Inventory.ROOM]
    values = dict.fromkeys(shelves, 0.0)

    def worth(stock, filled):
        total = -COST * (sum(filled) - sum(stock))
        for demand in itertools.product(range(4), repeat=2):
            left = np.maximum(np.subtract(filled, demand), 0)
            gain = PRICE @ (filled - left) - HOLDING * left.sum() + values[tuple(left)]
            total += DEMAND[list(demand)].prod() * gain
        return total

    for _ in range(Inventory.DAYS):
        values = {
            stock: combine([worth(stock, x) for x in shelves if min(np.subtract(x, stock)) >= 0])
            for stock in shelves
        }
    return values[0, 0]


class Ring(pg.Env):
    """Three cells, each with one of four actions barred. Every allowed action costs something.

    An untried action keeps its value of about 0, so a target that ignored the mask would use it.
    """

    several: bool = False
    """Whether the four actions are two choices of two."""

    COSTS = np.array([[0, 1, 0.5, 0.9], [0.8, 0, 0.3, 1], [1, 0.6, 0, 0.7]], np.float32)
    NEXT = np.array([[0, 1, 2, 0], [0, 1, 2, 1], [2, 1, 2, 0]])

    @property
    def spec(self):
        action = pg.MultiDiscrete((2, 2)) if self.several else pg.Discrete(4)
        mask = pg.Box((2, 2) if self.several else (4,), **FLAG)
        return pg.Spec(pg.Dict({"cell": pg.Discrete(3), "action_mask": mask}), action, 8)

    def observe(self, cell):
        mask = jnp.arange(4) != cell
        return {"cell": cell, "action_mask": mask.reshape(2, 2) if self.several else mask}

    def reset(self, key):
        cell = jax.random.randint(key, (), 0, 3)
        return self.observe(cell), (cell, jnp.int32(0))

    def step(self, key, state, action):
        (cell, time), number = state, 2 * action[0] + action[1] if self.several else action
        later, ended = jnp.asarray(self.NEXT)[cell, number], time == 7
        fresh = self.reset(key)[1]
        state = jax.tree.map(lambda x, y: jnp.where(ended, x, y), fresh, (later, time + 1))
        reward, info = -jnp.asarray(self.COSTS)[cell, number], {"barred": number == cell}
        seen = self.observe(state[0]), self.observe(later)
        return pg.Step(seen[0], state, reward, seen[1], jnp.bool(False), ended, info)

    def q_values(self, gamma, masked=True):
        """Q* by value iteration, with −inf for what is barred."""
        barred, q = np.where(np.eye(3, 4), -np.inf, 0), np.zeros((3, 4))
        for _ in range(200):
            q = -self.COSTS + gamma * (q + (barred if masked else 0)).max(-1)[self.NEXT]
        return q + barred
