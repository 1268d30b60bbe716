"""Tables as CSV and Markdown, in which users' names stay text."""

import numbers
import re
from collections.abc import Sequence

from pgjax.core.deferred import pd

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def cell(value: object) -> str:
    """A value as the page and LaTeX show it."""
    if pd.isna(value):
        return ""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return str(value)
    return f"{float(value):,.0f}" if abs(float(value)) >= 10_000 else f"{float(value):.4g}"


def to_csv(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(value: object) -> object:
        return (
            f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value
        )

    return (
        table.astype(object)
        .map(inert)
        .rename(columns=inert)
        .to_csv(index=False, lineterminator="\n")
    )


def markdown_text(text: str) -> str:
    """Text that Markdown shows as it is, on one line."""
    signs = r"[\\`*_\[\]<>|&~$!#@]|(?<=[A-Za-z]):|(?<=www)\."
    return re.sub(signs, r"\\\g<0>", " ".join(text.split()))


def markdown_rows(rows: Sequence[Sequence[str]]) -> str:
    """A table whose first row has the titles. The first column is on the left, the others right."""
    head, *body = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([head, "|:--" + "|--:" * (len(rows[0]) - 1) + "|", *body, ""])
