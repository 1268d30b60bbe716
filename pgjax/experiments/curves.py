"""Which learning curves a sweep's plot shows, and what its legends call them."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pgjax.analysis import plots
from pgjax.analysis.curve_figures import Line, Panel
from pgjax.core.deferred import pd
from pgjax.experiments.labels import (
    Record,
    conditions,
    method_name,
    setting_name,
    task_name,
    unit_of,
)
from pgjax.experiments.scoreboard import Place, Scoreboard

if TYPE_CHECKING:
    from pgjax.experiments.results import Results

_CLOCKS = {
    frozenset({"steps"}): "Environment steps",
    frozenset({"episodes"}): "Episodes",
    frozenset({"steps", "episodes"}): "Environment steps, or episodes where the legend says so",
}


def panels(results: "Results", board: Scoreboard, limit: int | None) -> list[Panel]:
    """A panel for each environment or, without a `limit`, for each task with a line a method."""
    records, judge = list(results.as_run.values()), results.scoreboard(results.choice)
    by_env: dict[str, list[np.ndarray]] = {}
    for rivals in results.rivals():
        record = records[rivals[0]]
        by_env.setdefault(record["env"] if limit else task_name(record), []).append(rivals)
    chosen = {}
    for env, here in by_env.items():
        methods = {method_name(records[rivals[0]]) for rivals in here}
        chosen[env] = _shown(
            here, judge, max(limit or 1, len(methods), min(len(here), plots.MAX_LINES))
        )
    styles, shown = _styles([[records[x.setting] for x in own] for own in chosen.values()]), []
    for (env, places), own_styles in zip(chosen.items(), styles, strict=True):
        notes = [conditions(records[place.setting]) for place in places]
        differ = [len(set(column)) > 1 for column in zip(*notes, strict=True)]
        lines = []
        for place, own, style in zip(places, notes, own_styles, strict=True):
            steps, scores = board.curves(place, results.runs.initial)
            said = [note for note, differs in zip(own, differ, strict=True) if differs and note]
            name, method = (
                name_of(records[place.setting]) for name_of in (setting_name, method_name)
            )
            if place.rivals > 1:
                # The line belongs to the place: a half of the seeds may put another setting there.
                said.append("all seeds pick " + name.removeprefix(f"{method}, "))
                rank = "best" if place.rank == 1 else f"no. {place.rank}"
                name = f"{method}, {rank} of {place.rivals}, cross-validated"
            remarks = "; ".join([*_failures(place, board), *said])
            lines.append(
                Line(name, remarks, method, style, np.median(steps, 0), scores.T, place.confidence)
            )
        tuned, total = "" if differ[1] else notes[0][1], sum(map(len, by_env[env]))
        title = (
            f"{env}: {len(places)} of {total} settings" if limit and len(places) < total else env
        )
        units = frozenset(unit_of(records[place.setting]) for place in places)
        shown.append(Panel(title, tuned and f"Settings: {tuned}", lines, _CLOCKS[units]))
    return shown


def _styles(shown: list[list[Record]]) -> list[list[dict[str, Any]]]:
    """A method's colour, with other dashes for its further lines. Failing that, a colour a line."""
    turns = [pd.Series(x := [r["colour"] for r in own]).groupby(x).cumcount() for own in shown]
    most, colours = max(map(max, turns)), {x["colour"] for own in shown for x in own}
    if not most:
        return [[plots.line_style(x["colour"]) for x in own] for own in shown]
    if len(colours) == 1 or most >= len(plots.DASHES) or max(colours) >= len(plots.COLOURS):
        return [list(map(plots.line_style, range(len(own)))) for own in shown]
    return [
        [
            plots.line_style(x["colour"]) | {"ls": plots.DASHES[n]}
            for x, n in zip(own, counts, strict=True)
        ]
        for own, counts in zip(shown, turns, strict=True)
    ]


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
