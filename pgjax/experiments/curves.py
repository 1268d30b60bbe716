"""Which learning curves a sweep's plot shows, and what its legends call them."""

from collections.abc import Iterator, Sequence

import numpy as np

from pgjax.analysis import plots
from pgjax.experiments.labels import Record, conditions, setting_name, unit_of
from pgjax.experiments.scoreboard import Place, Scoreboard

_CLOCKS = {
    frozenset({"steps"}): "Environment steps",
    frozenset({"episodes"}): "Episodes",
    frozenset({"steps", "episodes"}): "Environment steps, or episodes where the legend says so",
}


def panels(
    records: Sequence[Record],
    groups: Sequence[np.ndarray],
    judge: Scoreboard,
    board: Scoreboard,
    limit: int,
) -> Iterator[plots.Panel]:
    """A panel for each environment. `judge` chooses among rivals, and `board` gives the curves."""
    by_env: dict[str, list[np.ndarray]] = {}
    for rivals in groups:
        by_env.setdefault(records[rivals[0]]["env"], []).append(rivals)
    for env, here in by_env.items():
        algorithms = {records[rivals[0]]["algorithm"] for rivals in here}
        count = max(limit, len(algorithms), min(len(here), plots.MAX_LINES))
        places, total = _shown(here, judge, count), sum(map(len, here))
        notes = [conditions(records[place.setting]) for place in places]
        differ = [len(set(column)) > 1 for column in zip(*notes, strict=True)]
        lines = []
        for place, own in zip(places, notes, strict=True):
            steps, scores = board.curves(place)
            said = [note for note, differs in zip(own, differ, strict=True) if differs and note]
            record = records[place.setting]
            name = setting_name(record)
            if place.rivals > 1:
                # The line belongs to the place: a half of the seeds may put another setting there.
                said.append("all seeds pick " + name.removeprefix(f"{record['algorithm']}, "))
                rank = "best" if place.rank == 1 else f"no. {place.rank}"
                name = f"{record['algorithm']}, {rank} of {place.rivals}, cross-validated"
            curves = plots.Curves(np.median(steps, 0), scores.T, place.confidence)
            lines.append(plots.Line(name, "; ".join([*_failures(place, board), *said]), curves))
        tuned = "" if differ[1] else notes[0][1]
        title = env if len(places) == total else f"{env}: {len(places)} of {total} settings"
        units = frozenset(unit_of(records[place.setting]) for place in places)
        yield plots.Panel(title, tuned and f"Settings: {tuned}", lines, _CLOCKS[units])


def _shown(groups: Sequence[np.ndarray], judge: Scoreboard, count: int) -> list[Place]:
    """`count` lines, shared out among the groups. To show only some of a group is to choose."""
    turns = sorted((rank, index) for index, x in enumerate(groups) for rank in range(len(x)))
    shares = np.bincount([index for _, index in turns[:count]], minlength=len(groups))
    shown = []
    for rivals, share in zip(groups, shares, strict=True):
        chosen = judge.places(rivals)[:share] if 0 < share < len(rivals) else []
        scored = [place for place in chosen if place.runs.max() >= 0]
        shown += scored or [judge.own(setting) for setting in rivals[:share]]
    return shown if len(shown) < len(turns) else sorted(shown, key=lambda place: place.setting)


def _failures(place: Place, board: Scoreboard) -> Iterator[str]:
    runs = place.runs[place.runs >= 0]
    diverged, unscored = board.diverged[runs], board.failed[runs] & ~board.diverged[runs]
    for flags, what in ((diverged, "diverged"), (unscored, "end without a score")):
        if flags.any():
            yield f"{flags.sum()} of {len(runs)} {what}"
