"""Batches from Optuna's sampler, cut down as they train, and then a race on further seeds."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from pgjax.experiments.plan import digest
from pgjax.tuning.arena import FAILED, FIRST_SEED, ROWS, Arena, Trial
from pgjax.tuning.space import Seen

# The rows at which trials are judged, and the share of them that then goes on.
_CUTS = {3: 1 / 3, 6: 1 / 2}
_ROWS_FOR_EACH = 5.5  # about what a trial costs on average
_RACE_SHARE, _MOST_FINALISTS = 0.3, 8


def search(arena: Arena, budget: int, batch: int, seed: int) -> list[Trial]:
    """Every trial, the winner first."""
    trials: list[Trial] = []
    seeds = itertools.count(FIRST_SEED + 100_000 * (seed % 10_000))
    allowance = budget - int(_RACE_SHARE * budget / (ROWS * arena.row_cost)) * ROWS * arena.row_cost
    for number in itertools.count():
        left = (allowance - arena.steps) // arena.row_cost
        count = min(batch, int(left / _ROWS_FOR_EACH))
        seen = [_seen(arena, trial) for trial in trials]
        draws = arena.space.propose(count, seen, (seed, number), arena.allows) if count > 2 else []
        if not draws:
            break
        new = [Trial(len(trials) + place, draw) for place, draw in enumerate(draws)]
        _halve(arena, new, next(seeds), left)
        trials += new
    if not trials:
        raise arena.no_setting()
    ranked = sorted(trials, key=lambda x: (x.rows, arena.score(x)), reverse=True)
    runs = (budget - arena.steps) // (ROWS * arena.row_cost)
    racing = [x for x in ranked if x.rows == ROWS][: min(_MOST_FINALISTS, max(2, runs // 2))]
    ranked = ranked[len(racing) :]
    while len(racing) > 1:
        each = max(1, runs // math.ceil(math.log2(len(racing))) // len(racing))
        if each * len(racing) <= runs:
            fresh = list(itertools.islice(seeds, each))
            arena.play(racing, ROWS, fresh, folder := digest([x.draw for x in racing], fresh))
            arena.clear(folder)
            runs -= each * len(racing)
        racing.sort(key=arena.score, reverse=True)
        half = math.ceil(len(racing) / 2)
        racing, ranked = racing[:half], racing[half:] + ranked
    return racing + ranked


def _seen(arena: Arena, trial: Trial) -> Seen:
    scores = {rows: arena.score(trial, rows) for rows in (*_CUTS, ROWS) if rows <= trial.rows}
    return Seen(trial.draw, scores, trial.rows == ROWS)


def _halve(arena: Arena, going: list[Trial], seed: int, left: int) -> None:
    """Train a batch within `left` rows, of which enough are kept for one trial to finish."""
    folder, reached = digest([trial.draw for trial in going], seed), 0
    for rows in (*_CUTS, ROWS):
        going = going[: (left - (ROWS - rows)) // (rows - reached)]
        arena.play(going, rows, [seed], folder)
        left, reached = left - len(going) * (rows - reached), rows
        if rows < ROWS:
            going.sort(key=arena.score, reverse=True)
            scores = np.array(list(map(arena.score, going)))
            curves = np.array([arena.scaled(trial)[0] for trial in going])
            going = [going[place] for place in survivors(scores, curves, _CUTS[rows])]
    arena.clear(folder)


def survivors(scores: np.ndarray, curves: np.ndarray, share: float) -> Sequence[int]:
    """Which trials go on, given their falling `scores [trials]` and `curves [trials, 1 + rows]`.

    The best `share` do, the next if only noise parts it from them, and of the rest the one that
    climbs most steeply, if that would take it among them. While none has clearly left its start,
    nothing tells the slow from the bad, and all go on.
    """
    sound = np.flatnonzero(curves[:, -1] > FAILED).tolist()
    if len(sound) < 2:
        return sound or [0]
    # A second difference ignores a steady climb. Its median size is 1.65 times the noise's spread.
    noise = np.median(np.abs(np.diff(curves[sound, 1:], 2))) / 1.65
    if (curves[sound, -2:].mean(1) - curves[sound, 0].mean()).max() <= 2 * noise:
        return sound
    count = math.ceil(share * len(scores))
    kept, rest = sound[:count], sound[count:]
    if rest and scores[kept[-1]] - scores[rest[0]] < noise / 2:
        kept.append(rest.pop(0))
    climbs = curves[:, -1] - curves[:, -2]
    promise = curves[:, -1] + climbs * (ROWS + 1 - curves.shape[1])
    climbers = [x for x in rest if climbs[x] > 2 * noise and promise[x] > scores[kept].min()]
    return kept + sorted(climbers, key=lambda x: -promise[x])[:1]
