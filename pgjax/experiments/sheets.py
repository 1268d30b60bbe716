"""Scores from another library, in a CSV file. `docs/reports.md` lists the columns."""

import csv
import difflib
import io
import re
import unicodedata
import warnings
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pgjax.core import checks
from pgjax.core.errors import InputError, match, quoted
from pgjax.experiments.plan import Record, Run, digest
from pgjax.training.loop import Logging

MAX_BYTES = 200 * 2**20

_COLUMNS = {
    "algorithm": ("algorithm", "algo", "method", "agent"),
    "env": ("env", "environment", "env id", "env name", "task", "game"),
    "seed": ("seed", "run"),
    "step": ("step", "steps", "global step", "timestep", "timesteps"),
    "score": ("score", "return", "eval return", "episodic return", "reward"),
}
_KNOWN = {title for spellings in _COLUMNS.values() for title in spellings}
_LOG = np.dtype(
    [("step", np.int64), ("eval_return", float), ("train_return", float), ("diverged", bool)]
)
_GAPS = re.compile(r"(?<=\d)[\s'’](?=\d{3}(?!\d))")
# A number's form with a decimal point, and with a decimal comma.
_FORMS = [
    re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d+)?"
    )
    for group, mark in (",.", ".,")
]
_FAILED = ("nan", "-inf", "-infinity")
_MOST_POINTS, _MOST_TITLES = 200, 20
_SHORTEST_RUN = 0.9


class _Cell(NamedTuple):
    line: int
    text: str


class Sheet:
    """A file's runs, as a folder would give them."""

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self.records: dict[str, Record] = {}
        self.seeds: dict[str, frozenset[int]] = {}
        self._logs: dict[str, tuple[list[Run], np.ndarray]] = {}
        try:
            for names, runs in _runs(*_columns(self.path)).items():
                self._add(*names, runs)
        except (InputError, csv.Error) as error:
            raise InputError(f"{path}: {error}") from error

    def _add(self, name: str, env: str, runs: dict[int, dict[int, float]]) -> None:
        key = digest(str(self.path), name, env)
        log = _aligned(runs, f"{name} on {env}")
        self._logs[key] = [(key, seed) for seed in runs], log
        self.seeds[key] = frozenset(runs)
        self.records[key] = {
            **{"algorithm": name, "env": env, "steps": int(log["step"].max()), "unit": "steps"},
            **{"point": {}, "protocol": {}, "algorithm_settings": "", "env_settings": ""},
            **{"sheet": self.path.name, "tuned": "imported", "logging": Logging().record()},
        }

    def logs(self, folder: str) -> Iterator[tuple[str, list[Run], np.ndarray]]:
        """As a folder's. Both kinds of return are the file's score."""
        for key, (runs, log) in self._logs.items() if folder == "curves" else ():
            yield key, runs, log

    def first_rows(self) -> Iterator[tuple[str, list[Run], np.ndarray]]:
        """A row at step 0 is part of its log."""
        return iter(())


def matched(records: Sequence[Record], stored: Collection[str]) -> dict[str, str]:
    """For each environment of these sheets, the stored name that it means, or else its own."""
    names = {}
    for name, sheet in {x["env"]: x["sheet"] for x in records}.items():
        names[name] = match("environment", name, stored) or name
        if stored and names[name] not in stored:
            near = difflib.get_close_matches(name, stored, n=1)
            hint = f"; if it is {near[0]}, call it so in the file" if near else ""
            warnings.warn(f"{sheet} has {name}, which no folder has{hint}", stacklevel=5)
    return names


def _columns(path: Path) -> tuple[dict[str, list[_Cell]], str]:
    """The cells of the columns that are known, and the sign between cells."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"it is larger than {MAX_BYTES // 2**20} MB; keep fewer steps of each run")
    try:
        content = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError('it is not in UTF-8; save it as "CSV UTF-8"') from error
    # Titles, or a line that is meant for Excel, may stand above the names.
    lines = content.split("\n")
    heads = [(first, sign) for first in range(min(len(lines), _MOST_TITLES)) for sign in ",;\t"]
    first, separator = max(heads, key=lambda x: len(_KNOWN & {*_titles(lines[x[0]].split(x[1]))}))
    body = io.StringIO("\n".join(lines[first:]))
    reader = csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True)
    rows = [(first + reader.line_num, row) for row in reader if any(map(str.strip, row))]
    if len(rows) < 2 or not any(titles := _titles(rows[0][1])):
        raise InputError("it needs a row of column names, and then a row for each score")
    rows = rows[:1] + [x for x in rows[1:] if x[1] != rows[0][1]]  # joined files repeat the names
    width = max(place for place, title in enumerate(titles, 1) if title)
    for line, row in rows[1:]:
        if any(map(str.strip, row[width:])):
            raise InputError(f"line {line} has more cells than there are columns; quote its text")
    columns = {}
    for name, spellings in _COLUMNS.items():
        places = [place for place, title in enumerate(titles) if title in spellings]
        places = [place for place in places if titles[place] == name] or places
        if len(places) > 1:
            raise InputError(
                f"{' and '.join(titles[x] for x in places)} could each be the {name}; keep one"
            )
        if not places and name not in ("seed", "step"):
            raise InputError(f"it has no column {name}; its columns are {quoted(rows[0][1])}")
        for place in places:
            columns[name] = [
                _Cell(line, "".join(row[place : place + 1]).strip()) for line, row in rows[1:]
            ]
            if empty := [cell.line for cell in columns[name] if not cell.text]:
                failed = " (a failed run scores nan)" if name == "score" else ""
                raise InputError(f"line {empty[0]} has no {name}; fill it in{failed}")
    if "seed" not in columns and (unknown := [x for x in titles if x and x not in _KNOWN]):
        raise InputError(
            f"with a column {unknown[0]}, it needs a column seed to tell the runs apart"
        )
    return columns, separator


def _titles(cells: list[str]) -> list[str]:
    return [" ".join(re.findall(r"[^\s_\"-]+", cell.lower())) for cell in cells]


def _runs(
    columns: dict[str, list[_Cell]], separator: str
) -> dict[tuple[str, str], dict[int, dict[int, float]]]:
    """By algorithm and environment, each seed's score at each step."""
    if "step" in columns and "seed" not in columns:
        raise InputError("with a column step it needs a column seed, to tell the runs apart")
    scores = _scores(columns["score"], separator)
    steps = [_whole("step", x) for x in columns["step"]] if "step" in columns else [0] * len(scores)
    seeds = _seeds(columns["seed"]) if "seed" in columns else None
    found: dict[tuple[str, str], dict[int, dict[int, float]]] = {}
    names = zip(_spelt_alike(columns["algorithm"]), _spelt_alike(columns["env"]), strict=True)
    for row, pair in enumerate(names):
        runs = found.setdefault(pair, {})
        run = runs.setdefault(seeds[row] if seeds else len(runs), {})
        if steps[row] in run:
            mend = "keep one" if "step" in columns else "keep the last, or add a column step"
            raise InputError(
                f"line {columns['score'][row].line} repeats a run of {pair[0]}; {mend}"
            )
        run[steps[row]] = scores[row]
    return found


def _spelt_alike(cells: list[_Cell]) -> list[str]:
    """The names, of which none may differ from another only in its case."""
    names, seen = (
        [" ".join(unicodedata.normalize("NFC", cell.text).split()) for cell in cells],
        dict[str, str](),
    )
    for cell, name in zip(cells, names, strict=True):
        if (first := seen.setdefault(name.casefold(), name)) != name:
            raise InputError(
                f"line {cell.line} has {name!r}, and another {first!r}; spell them alike"
            )
    return names


def _seeds(cells: list[_Cell]) -> list[int]:
    """Runs that go by names are numbered as they come."""
    named = [cell for cell in cells if not re.fullmatch(r"\d{1,18}(?:[.,]0{1,2})?", cell.text)]
    if not named:
        return [int(re.split("[.,]", cell.text)[0]) for cell in cells]
    if len(named) < len(cells):  # such as a row of means
        raise InputError(
            f"the seed {quoted(named[0].text)} in line {named[0].line} is no number, as others are"
        )
    numbers: dict[str, int] = {}
    return [numbers.setdefault(cell.text, len(numbers)) for cell in cells]


def _whole(name: str, cell: _Cell) -> int:
    typed = _GAPS.sub("", cell.text)
    if re.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+(,0+)?", typed):  # a count has no thousandths
        typed = typed.partition(",")[0].replace(".", "")
    typed = re.sub(r"^(\d+),(?=\d+[eE]|\d{1,2}$)", r"\1.", re.sub(r"(?<=,\d{3})\.0+$", "", typed))
    return checks.whole(0, checks.MAX_STEPS)(f"the {name} in line {cell.line}", typed)


def _scores(cells: list[_Cell], separator: str) -> list[float]:
    """The column decides as a whole whether its decimals follow a point or a comma."""
    texts = [_GAPS.sub("", cell.text).replace("−", "-").lower() for cell in cells]
    marks, doubtful = {0, 1}, None
    for cell, typed in zip(cells, texts, strict=True):
        fits = {0, 1} if typed in _FAILED else {i for i in (0, 1) if _FORMS[i].fullmatch(typed)}
        if not fits & marks:
            what = "is written unlike the scores before it" if fits else "is no number"
            raise InputError(f"the score {quoted(cell.text)} in line {cell.line} {what}")
        marks &= fits
        if "," in typed or ("." in typed and separator != ","):
            doubtful = doubtful or cell
    if len(marks) > 1 and doubtful:
        raise InputError(
            f"the score {doubtful.text} in line {doubtful.line} could have thousands or decimals; "
            "save the scores without grouping, and with two or four decimals"
        )
    table = str.maketrans({",": None} if 0 in marks else {".": None, ",": "."})
    return [np.nan if typed in _FAILED else float(typed.translate(table)) for typed in texts]


def _aligned(runs: dict[int, dict[int, float]], what: str) -> np.ndarray:
    """The log `[runs, rows]`. Runs with steps of their own each give their latest score."""
    curves = [np.array(sorted(run.items())).T for run in runs.values()]
    ends = [steps[-1] for steps, _ in curves]
    if min(ends) < _SHORTEST_RUN * max(ends):
        raise InputError(
            f"seed {list(runs)[np.argmin(ends)]} of {what} ends at step {min(ends):,.0f}, and "
            f"another at {max(ends):,.0f}; complete it or, if it failed, end it with a nan"
        )
    shared = np.unique(np.concatenate([steps for steps, _ in curves]))
    shared = shared[shared >= max(steps[0] for steps, _ in curves)]
    if len(shared) > _MOST_POINTS and any(len(steps) != len(shared) for steps, _ in curves):
        shared = np.linspace(shared[0], shared[-1], _MOST_POINTS).round()
    log = np.zeros((len(curves), len(shared)), _LOG)
    log["step"] = shared
    for row, (steps, scores) in zip(log, curves, strict=True):
        row["eval_return"] = row["train_return"] = scores[
            np.searchsorted(steps, shared, "right") - 1
        ]
    return log
