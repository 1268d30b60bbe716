"""A sweep's callback that writes TensorBoard event files."""

import importlib
import math
import re
import struct
import time
import uuid
from pathlib import Path
from typing import Any, Self

from pgjax.core.errors import InputError


class TensorBoard:
    """`with TensorBoard(folder) as log: sweep(..., callback=log)`. Each run gets a subfolder.

    Each row is appended to its run's one file. tensorboardX's writer cannot append, and would hold
    a file and a thread for every run.
    """

    def __init__(self, folder: str | Path) -> None:
        try:
            self._event = importlib.import_module("tensorboardX.proto.event_pb2").Event
            self._checksum = importlib.import_module("tensorboardX.record_writer").masked_crc32c
        except ImportError as error:
            raise InputError("TensorBoard needs its extra: pip install '.[tensorboard]'") from error
        self._folder = Path(folder)
        self._name = f"events.out.tfevents.{time.time():.0f}.{uuid.uuid4().hex[:8]}"

    def __call__(self, row: dict[str, Any]) -> None:
        point = ",".join(f"{axis}={value}" for axis, value in row["point"].items())
        parts = (
            row["algorithm"],
            row["env"],
            f"{point[:120]}@{row['setting'][:6]}",
            f"seed={row['seed']}",
        )
        run = self._folder.joinpath(*(re.sub(r"^\.|[^\w.,=@+-]", "_", part) for part in parts))
        values = [
            {"tag": name, "simple_value": float(value)}
            for name, value in row.items()
            if name not in ("step", "seed", "row") and isinstance(value, int | float)
            if not math.isnan(value)
        ]
        run.mkdir(parents=True, exist_ok=True)
        with (run / self._name).open("ab") as file:
            first = b"" if file.tell() else self._record(file_version="brain.Event:2")
            file.write(first + self._record(step=row["step"], summary={"value": values}))

    def _record(self, **fields: object) -> bytes:
        """An event in the TFRecord format: its length, then itself, each with a checksum."""
        event = self._event(wall_time=time.time(), **fields).SerializeToString()
        parts = struct.pack("<Q", len(event)), event
        return b"".join(part + struct.pack("<I", self._checksum(part)) for part in parts)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Every row is on the disk already."""
