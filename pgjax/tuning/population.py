"""Population-based training (Jaderberg et al. 2017), whose outcome is a schedule of settings."""

from collections.abc import Sequence

import numpy as np

from pgjax.experiments.plan import digest
from pgjax.tuning.arena import FAILED, FIRST_SEED, ROWS, Arena, Trial

_REPLACED, _REDRAWN, _NUDGE = 0.25, 0.25, 0.15
_TRIES = 200


def search(arena: Arena, budget: int, seed: int) -> list[Trial]:
    """The last trial of each member, the winner first. Its `parent`s lead back to the start.

    After each row, the worst quarter take the place of one of the best quarter, with each value
    nudged along its axis or drawn anew.
    """
    random, axes = np.random.default_rng([seed, 0]), len(arena.space.axes)
    size = budget // (ROWS * arena.row_cost)

    def drawn(near: np.ndarray | None) -> np.ndarray:
        for _ in range(_TRIES):
            shares = random.random(axes)
            if near is not None:
                nudged = np.clip(near + random.choice([-_NUDGE, _NUDGE], axes), 0, 1)
                shares = np.where(random.random(axes) < _REDRAWN, shares, nudged)
            if arena.allows(arena.space.at_shares(shares.tolist())):
                return shares
        raise arena.no_setting()

    places, parents = [drawn(None) for _ in range(size)], list[Trial | None]([None] * size)
    folder, seeds = digest("population", size), [FIRST_SEED + seed % 10**9]
    members: list[Trial] = []
    for rows in range(1, ROWS + 1):
        members = [
            Trial(number, arena.space.at_shares(shares.tolist()), parent=parent)
            for number, (shares, parent) in enumerate(zip(places, parents, strict=True))
        ]
        arena.play(members, rows, seeds, folder)
        order = np.argsort([-arena.score(member) for member in members], kind="stable")
        parents, count = list(members), max(1, int(_REPLACED * size))
        sound = max(1, sum(arena.score(member) > FAILED for member in members))
        for loser in order[min(size - count, sound) :] if rows < ROWS else ():
            winner = random.choice(order[: min(count, sound)])
            parents[loser], places[loser] = members[winner], drawn(places[winner])
    arena.clear(folder)
    return sorted(members, key=arena.score, reverse=True)


def ancestry(trial: Trial) -> list[Trial]:
    """The trials that led to this one, from the first row on."""
    return [*ancestry(trial.parent), trial] if trial.parent else [trial]


def retrained(arena: Arena, winner: Trial, seeds: Sequence[int], folder: str) -> Trial:
    """The winner's last stage, with a parent that has followed its schedule from these seeds."""
    parent = None
    for stage in ancestry(winner)[:-1]:
        parent = Trial(0, stage.draw, parent=parent)
        arena.play([parent], stage.rows, seeds, folder)
    return Trial(0, winner.draw, parent=parent)
