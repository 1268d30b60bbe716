"""Tables for the terminal."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    import pandas as pd


def print_frame(title: str, table: "pd.DataFrame") -> None:
    """Print a data frame, with its numbers rounded."""
    from pgjax.analysis.tables import cell

    print_table(
        title, list(table), ([cell(x) for x in row] for row in table.itertuples(index=False))
    )


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print cells as plain text, whole: folded in a terminal, and on one line in a file."""
    table = Table(title=Text(title, "bold"), title_justify="left", box=box.SIMPLE_HEAD)
    table.min_width = len(title)
    for column in columns:
        table.add_column(Text(column), overflow="fold")
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    console = Console()
    (console if console.is_terminal else Console(width=400)).print(table)
