"""A progress bar in terminals and notebooks, and silence in a log file."""

import contextlib
import time
from collections.abc import Callable, Iterator

from rich import progress
from rich.console import Console

Show = Callable[[int, int], None]
"""Takes the steps taken and the runs finished so far."""


@contextlib.contextmanager
def progress_bar(total_steps: int, total_runs: int, enabled: bool) -> Iterator[Show]:
    """Yield a function that moves the bar."""
    console = Console(stderr=True)
    columns = (
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
    )
    bar = progress.Progress(
        *columns, console=console, disable=not (enabled and console.is_terminal)
    )
    task = bar.add_task("compiling", total=total_steps)
    cell = None
    if enabled and console.is_jupyter:
        # A plain display that is updated in place needs no widget extension.
        from IPython.display import display

        cell = display(bar.make_tasks_table(bar.tasks), display_id=True)
    drawn = time.monotonic()

    def show(steps: int, runs: int) -> None:
        nonlocal drawn
        description = f"{runs}/{total_runs} runs" if steps else "compiling"
        bar.update(task, completed=steps, description=description)
        if cell is not None and (runs == total_runs or time.monotonic() > drawn + 0.5):
            cell.update(bar.make_tasks_table(bar.tasks))
            drawn = time.monotonic()

    with bar if not bar.disable else contextlib.nullcontext():
        yield show
