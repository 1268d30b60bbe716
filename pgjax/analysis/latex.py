"""Tables for LaTeX that fit a given width, in which users' names stay text."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from pgjax.analysis.tables import cell
from pgjax.analysis.widths import inches
from pgjax.core.deferred import pd

_POINTS, _GAP = 8, 6.0
"""The size of the type, and the space between two columns."""
MOST_LINES = 44
_GREEK = {
    letter: rf"$\{name}$"
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
    for word in [unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")]
    for name in [word.lower() if letter.islower() else word.capitalize()]
}
_SIGNS = {
    "−": "-",
    "∞": r"\infty",
    "≤": r"\leq",
    "≥": r"\geq",
    "≈": r"\approx",
    "→": r"\to",
    "†": r"^\dagger",
}
_WORDS = {
    "\\": "backslash",
    "~": "asciitilde",
    "^": "asciicircum",
    "<": "less",
    ">": "greater",
    "|": "bar",
}
_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*`"}  # options of a \\, or a ligature
    | {character: rf"\text{name}{{}}" for character, name in _WORDS.items()}
    | {character: f"${code}$" for character, code in _SIGNS.items()}
    | _GREEK
    | dict.fromkeys(map(chr, range(32)), " ")
)
# Upper bounds for Computer Modern at 8 points, in its own size.
_EMS = dict.fromkeys(" .,:;'il[]|!", 0.36) | dict.fromkeys("()fjrt-I", 0.43)
_EMS |= dict.fromkeys("0123456789acegosyvxz_/*", 0.54) | dict.fromkeys("bdhknpqu", 0.6)
_EMS |= dict.fromkeys("MW∞→", 1.1)
_USUAL_EM, _BOLD = 0.9, 1.16


class Cell(NamedTuple):
    """Text, and a remark that may go below it."""

    text: str
    remark: str = ""
    is_bold: bool = False


Rows = Sequence[Sequence[Cell]]


def escaped(text: str) -> str:
    """Text that LaTeX sets as it is."""
    return re.sub(r"([-',])(?=\1)", r"\1{}", text.translate(_ESCAPES))


def _width(text: str) -> float:
    return _POINTS * sum(_EMS.get(character, _USUAL_EM) for character in text)


def _wrapped(text: str, room: float) -> list[str]:
    """Lines that fit, broken after a space or a sign if that can be."""
    lines = [""]
    for word in re.findall(r"[^\s,_/=(-]+[\s,_/=(-]*|[\s,_/=(-]+", text):
        for piece in [word] if _width(word.rstrip()) <= room else word:
            if lines[-1] and _width((lines[-1] + piece).rstrip()) > room:
                lines.append("")
            lines[-1] += piece
    return [line.strip() for line in lines]


class _Set(NamedTuple):
    """A cell as its lines of LaTeX."""

    lines: list[str]
    width: float


def _set(given: Cell, room: float, stacked: bool) -> _Set:
    scale = _BOLD if given.is_bold else 1
    texts = _wrapped(given.text, room / scale)
    lines = [rf"\textbf{{\boldmath {escaped(x)}}}" if given.is_bold else escaped(x) for x in texts]
    widths = [scale * _width(x) for x in texts]
    if given.remark and stacked:
        return _Set([*lines, escaped(given.remark)], max(*widths, _width(given.remark)))
    if given.remark:
        lines[-1] += f" {escaped(given.remark)}"
        widths[-1] += _width(f" {given.remark}")
    return _Set(lines, max(widths))


def _blocks(
    rows: Rows, keys: int, room: float, stacked: bool
) -> list[list[tuple[int, list[_Set]]]]:
    """Groups of columns that fit side by side. Each begins with the first `keys` columns."""
    given = list(zip(*rows, strict=True))

    def column(place: int, most: float) -> tuple[int, list[_Set]]:
        title, *cells = given[place]
        body = [_set(x, most, stacked) for x in cells]
        # A title wraps before it widens its column, down to its longest word.
        words = map(_width, re.split(r"(?<=[\s_-])", title.text))
        return place, [
            _set(title, min(most, max([*words, *(x.width for x in body)])), stacked),
            *body,
        ]

    def span(columns: list[tuple[int, list[_Set]]]) -> float:
        return sum(_GAP + max(x.width for x in cells) for _, cells in columns) - _GAP

    tries = []
    for share in (0.6, 0.45, 0.3):
        names = [column(place, share * room / keys - _GAP) for place in range(keys)]
        blocks = [list(names)]
        for place in range(keys, len(given)):
            added = column(place, room - span(names) - _GAP)
            if len(blocks[-1]) > keys and span([*blocks[-1], added]) > room:
                blocks.append(list(names))
            blocks[-1].append(added)
        tries.append(blocks)
    return min(tries, key=_height)


def _height(blocks: list[list[tuple[int, list[_Set]]]]) -> int:
    """The lines that they take, with three for each block's rules."""
    rows = (row for block in blocks for row in zip(*(cells for _, cells in block), strict=True))
    return sum(max(len(x.lines) for x in row) for row in rows) + 3 * len(blocks)


def tabulars(
    rows: Rows, sides: str, width: str | float, keys: int = 1, may_turn: bool = False
) -> str:
    """The rows, of which the first has the titles, as `tabular`s for booktabs.

    `sides` has an l or an r for each column. Columns that do not fit go on in a further `tabular`,
    as do rows past a page's. With `may_turn`, rows and columns swap if that saves a `tabular`.
    """
    room = 72.27 * inches(width)

    def fitted(rows: Rows) -> list[list[tuple[int, list[_Set]]]]:
        return min((_blocks(rows, keys, room, stacked) for stacked in (False, True)), key=_height)

    blocks = fitted(rows)
    if may_turn and len(blocks) > 1:
        turned = fitted(
            [[Cell(""), *x[1:]] if not i else x for i, x in enumerate(zip(*rows, strict=True))]
        )
        if len(turned) < len(blocks) and _height(turned) < _height(blocks):
            blocks, sides = turned, "l" + "r" * len(rows)
    parts = []
    for block in blocks:
        own = [sides[place] for place, _ in block]
        head, *body = zip(*(cells for _, cells in block), strict=True)
        for page in _pages(body):
            lines = [rf"\noindent\begin{{tabular}}{{@{{}}{''.join(own)}@{{}}}}", r"\toprule"]
            lines += [_row(head, own, "b"), r"\midrule", *(_row(row, own, "t") for row in page)]
            parts.append("\n".join([*lines, r"\bottomrule", r"\end{tabular}\par"]))
    size = rf"\fontsize{{{_POINTS}}}{{9.5}}\selectfont\setlength{{\tabcolsep}}{{{_GAP / 2:g}pt}}"
    return f"{{{size}\n" + "\n\\medskip\n".join(parts) + "}\n"


def _pages(rows: Sequence[Sequence[_Set]]) -> list[list[Sequence[_Set]]]:
    pages, used = [list[Sequence[_Set]]()], 0
    for row in rows:
        height = max(len(x.lines) for x in row)
        if pages[-1] and used + height > MOST_LINES:
            pages, used = [*pages, []], 0
        pages[-1].append(row)
        used += height
    return pages


def _row(cells: Sequence[_Set], sides: Sequence[str], level: str) -> str:
    def boxed(lines: list[str], side: str) -> str:
        inner = r"\\".join(lines)
        return (
            rf"\begin{{tabular}}[{level}]{{@{{}}{side}@{{}}}}{inner}\end{{tabular}}"
            if lines[1:]
            else inner
        )

    return " & ".join(boxed(x.lines, side) for x, side in zip(cells, sides, strict=True)) + r" \\"


def to_latex(table: pd.DataFrame, width: str | float = "page") -> str:
    """A data frame as `tabulars`. Its leading columns of text name the rows."""
    numeric = [pd.api.types.is_numeric_dtype(x) for x in table.dtypes]

    def shown(value: object) -> Cell:
        text = cell(value)
        return Cell(text if isinstance(value, str) else re.sub("^-", "−", text.replace("inf", "∞")))

    rows = [list(map(shown, row)) for row in (table.columns, *table.itertuples(index=False))]
    keys = 2 if len(numeric) > 2 and not any(numeric[:2]) else 1
    return tabulars(rows, "".join("r" if x else "l" for x in numeric), width, keys)
