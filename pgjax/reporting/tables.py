"""Tables as CSV and LaTeX, in which users' names stay text."""

import numbers
from collections.abc import Iterable

import pandas as pd

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # options of the \\ before them
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "\n": " ",
    }
)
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


def to_latex(table: pd.DataFrame) -> str:
    """A `tabular` for the booktabs package."""

    def escaped(value: object) -> str:
        shown = cell(value).translate(_LATEX)
        if isinstance(value, str):
            return shown
        shown = shown.replace("inf", r"$\infty$")
        return f"$-${shown[1:]}".replace("$$", "") if shown.startswith("-") else shown

    def line(values: Iterable[object]) -> str:
        return " & ".join(map(escaped, values)) + r" \\"

    columns = "".join("r" if pd.api.types.is_numeric_dtype(x) else "l" for x in table.dtypes)
    head = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", line(table.columns), r"\midrule"]
    body = map(line, table.itertuples(index=False))
    return "\n".join([*head, *body, r"\bottomrule", r"\end{tabular}", ""])
