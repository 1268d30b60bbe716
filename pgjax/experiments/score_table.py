"""Methods by environments: each cell's runs, and the tables that are made of them."""

import functools
import itertools
import math
from typing import TYPE_CHECKING

import numpy as np

from pgjax.analysis import latex, tables
from pgjax.analysis.latex import Cell
from pgjax.analysis.statistics import differences
from pgjax.core import checks
from pgjax.core.deferred import pd
from pgjax.core.errors import InputError, lookup
from pgjax.experiments import costs
from pgjax.experiments.labels import Record, budget_range, method_name, task_name
from pgjax.experiments.scoreboard import Place

if TYPE_CHECKING:
    from pgjax.experiments.results import Results

CAPTION = (
    "The interquartile mean over seeds, with its 95% interval. Bold: no other method is "
    "significantly better. †: some runs failed, and count as the worst."
)


def places_by_method(results: "Results") -> dict[str, dict[str, Place]]:
    """By method and task, the best setting with the runs that score it."""
    records, found = list(results.settings.values()), dict[str, dict[str, Place]]()
    for place in results.first_places():
        record = records[place.setting]
        found.setdefault(method_name(record), {})[task_name(record)] = place
    return found


class ScoreTable:
    """One score of each method's best setting on each task."""

    def __init__(
        self, results: "Results", score: str | None = None, lower_is_better: bool | None = None
    ) -> None:
        self._results, self._board = results, results.scoreboard(score, lower_is_better)
        self._records: list[Record] = list(results.as_run.values())
        self._places = places_by_method(results)
        if not self._places:
            raise InputError(f"no run in {results.path} has finished yet")
        self._tasks = list(dict.fromkeys(itertools.chain(*self._places.values())))

    def _scores(self, place: Place) -> pd.Series:
        """By seed."""
        runs = place.runs[place.runs >= 0]
        return pd.Series(self._board.scores[runs], self._board.final["seed"].to_numpy()[runs])

    def _column(self, task: str) -> dict[str, Cell]:
        places = {name: own[task] for name, own in self._places.items() if task in own}
        tally = self._board.tally(list(places.values())).set_axis(list(places))
        scored = {name: self._scores(places[name]) for name in tally.index[tally["iqm"].notna()]}
        bold: dict[str, bool] = {}
        # Without a known bad end, or with a single run, nothing can be called better.
        if (
            len(scored) > 1
            and not np.isnan(self._board.worst)
            and min(map(len, scored.values())) > 1
        ):
            merits = [-np.sign(self._board.worst) * x.to_numpy() for x in scored.values()]
            bold = dict(zip(scored, differences.could_be_best(merits).tolist(), strict=True))
        decimals, cells = _decimals(tally), {}
        for name, row in tally.iterrows():
            value, low, high = (_number(row[x], decimals) for x in ("iqm", "iqm_low", "iqm_high"))
            mark = "†" if row["diverged"] + row.get("unscored", 0) else ""
            is_finite = math.isfinite(row["iqm"])
            text = value + mark if is_finite else "failed" if mark else "–"
            interval = f"[{low}, {high}]" if is_finite and not math.isnan(row["iqm_low"]) else ""
            cells[str(name)] = Cell(text, interval, bold.get(str(name), False))
        return cells

    @functools.cached_property
    def _rows(self) -> list[list[Cell]]:
        columns = {task: self._column(task) for task in self._tasks}
        budgets = {
            name: {task: self._records[place.setting] for task, place in own.items()}
            for name, own in self._places.items()
        }
        if any(
            len({x[task]["steps"] for x in budgets.values() if task in x}) > 1
            for task in self._tasks
        ):
            shown = {name: Cell(budget_range(own.values())) for name, own in budgets.items()}
            columns["Budget" + " " * ("Budget" in columns)] = shown
        rows = [
            [Cell(name), *(x.get(name, Cell("–")) for x in columns.values())]
            for name in self._places
        ]
        return [list(map(Cell, ["Method", *columns])), *rows]

    def frame(self) -> pd.DataFrame:
        """The cells as text."""
        head, *rows = ([f"{x.text} {x.remark}".strip() for x in row] for row in self._rows)
        index = pd.Index([row[0] for row in rows], name="method")
        return pd.DataFrame([row[1:] for row in rows], index, head[1:])

    def numbers(self) -> pd.DataFrame:
        """A row for each cell, with its numbers in full."""
        names = [(name, task) for name, own in self._places.items() for task in own]
        tally = self._board.tally([self._places[name][task] for name, task in names])
        return pd.concat([pd.DataFrame(names, columns=["method", "env"]), tally], axis=1)

    def latex(self, width: str | float) -> str:
        rows = self._rows
        table = latex.tabulars(rows, "l" + "r" * len(rows[0]), width, may_turn=True)
        return f"% {CAPTION}\n{table}"

    def markdown(self) -> str:
        def shown(cell: Cell) -> str:
            text = tables.markdown_text(cell.text)
            return f"{f'**{text}**' if cell.is_bold else text} {cell.remark}".strip()

        return tables.markdown_rows([list(map(shown, row)) for row in self._rows])

    def bold(self) -> list[list[bool]]:
        """For each cell of `frame`, whether it is bold."""
        return [[cell.is_bold for cell in row[1:]] for row in self._rows[1:]]

    def differences(self, method: str, baseline: str, margin: float | None = None) -> pd.DataFrame:
        """For `Results.compare`. Runs are paired where both methods have the same seeds."""
        margin = checks.optional(checks.positive)("margin", margin)
        names = [lookup("method", name, self._places) for name in (method, baseline)]
        if names[0] == names[1]:
            raise InputError(f"compare needs two methods, but has {names[0]} twice")
        rows = []
        for task in (x for x in self._tasks if all(x in self._places[name] for name in names)):
            places = [self._places[name][task] for name in names]
            (mine, theirs), level = map(self._scores, places), max(x.confidence for x in places)
            is_ours = not any("sheet" in self._records[x.setting] for x in places)
            # Pairing must not leave out a run, which might be a failure.
            if is_paired := is_ours and mine.index.equals(theirs.index) and len(mine) > 0:
                found = differences.paired_difference(mine, theirs, level)
                spread = (
                    (mine - theirs).std(skipna=False) if math.isfinite(found.value) else math.nan
                )
            else:
                found = differences.unpaired_difference(mine.to_numpy(), theirs.to_numpy(), level)
                spread = (
                    math.hypot(mine.std(), theirs.std()) if math.isfinite(found.value) else math.nan
                )
            needed = differences.seeds_needed(margin or found.value, spread, confidence=level)
            rows.append(
                {"method": names[0], "baseline": names[1], "env": task}
                | dict(zip(("difference", "low", "high"), found, strict=True))
                | {
                    "level": level,
                    "paired": is_paired,
                    "seeds": min(len(mine), len(theirs)),
                    "seeds_needed": needed,
                }
            )
        return pd.DataFrame(rows)

    def tuning_budgets(self) -> pd.DataFrame:
        """For `Results.tuning_budgets`. A search that came before a grid counts too."""
        rows = []
        for rivals, search in zip(self._results.rivals(), self.searches(), strict=True):
            record = self._records[rivals[0]]
            origin, spent = record.get("tuned", ""), search or {}
            if search:
                origin = "grid" if search["strategy"] == "grid" else "searched"
            elif origin == "untuned" and record.get("untouched"):
                spent = dict.fromkeys(costs.COUNTS, 0)
            elif origin == "untuned":
                origin = "not recorded"
            # What went into a preset, into given values or into a CSV's scores is not known.
            row = {"method": method_name(record), "env": task_name(record), "chosen_by": origin}
            rows.append(row | {name: spent.get(name) for name in costs.COUNTS})
        return pd.DataFrame(rows).astype(dict.fromkeys(costs.COUNTS, "Int64"))

    def searches(self) -> list[costs.Search | None]:
        """What went into each of the results' `first_places`, if anything is known."""
        counts = (self._board.runs >= 0).sum(1)
        return [
            costs.of_choice([self._records[x] for x in rivals], counts[rivals].tolist())
            for rivals in self._results.rivals()
        ]


def _decimals(tally: pd.DataFrame) -> int:
    """Enough for three digits of the largest score, and up to two more for narrow intervals."""
    sizes, spans = tally["iqm"].abs(), tally["iqm_high"] - tally["iqm_low"]
    sizes, spans = (x[np.isfinite(x) & (x > 0)] for x in (sizes, spans))
    usual = 2 - math.floor(math.log10(sizes.max())) if len(sizes) else 0
    finer = -math.floor(math.log10(spans.median())) if len(spans) else usual
    return max(0, usual, min(finer, usual + 2))


def _number(value: float, decimals: int) -> str:
    return f"{value:z.{decimals}f}".replace("-", "−").replace("inf", "∞")
