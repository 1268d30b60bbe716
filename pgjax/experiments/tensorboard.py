"""A sweep's callback that writes TensorBoard event files."""

import math
import re
from collections import OrderedDict
from pathlib import Path
from typing import Any, Self

from pgjax.core.errors import InputError

# Each open writer holds a file and a thread.
_OPEN_WRITERS = 64


class TensorBoard:
    """`with TensorBoard(folder) as log: sweep(..., callback=log)`. Each run gets a subfolder."""

    def __init__(self, folder: str | Path) -> None:
        try:
            from tensorboardX import SummaryWriter
        except ImportError as error:
            raise InputError("TensorBoard needs its extra: pip install '.[tensorboard]'") from error
        self._folder, self._open = Path(folder), SummaryWriter
        self._writers: OrderedDict[Path, Any] = OrderedDict()

    def __call__(self, row: dict[str, Any]) -> None:
        point = ",".join(f"{axis}={value}" for axis, value in row["point"].items())
        parts = (
            row["algorithm"],
            row["env"],
            f"{point[:120]}@{row['setting'][:6]}",
            f"seed={row['seed']}",
        )
        run = self._folder.joinpath(*(re.sub(r"^\.|[^\w.,=@+-]", "_", part) for part in parts))
        writer = self._writers.pop(run, None) or self._open(
            str(run),
            flush_secs=5,
            filename_suffix=f".{row['step']}",  # a reopened run gets a new file
        )
        self._writers[run] = writer
        for name, value in row.items():
            if (
                name not in ("step", "seed")
                and isinstance(value, int | float)
                and not math.isnan(value)
            ):
                writer.add_scalar(name, float(value), row["step"])
        if len(self._writers) > _OPEN_WRITERS:
            self._writers.popitem(last=False)[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        while self._writers:
            self._writers.popitem()[1].close()
