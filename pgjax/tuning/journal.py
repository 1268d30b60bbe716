"""A search's file: the curves that it has seen and, once it has ended, what it found."""

import json
from pathlib import Path
from typing import Any

from pgjax.core import files
from pgjax.core.files import DamagedFile
from pgjax.storage.agents import FORMAT, check_format

FOLDER = "searches"


class Journal:
    """`docs/storage.md` lists its keys."""

    def __init__(self, results_folder: Path, identity: str) -> None:
        self.path = results_folder / FOLDER / f"{identity}.json"
        self.content: dict[str, Any] = {"format": FORMAT, "plays": {}, "outcomes": {}}
        if self.path.exists():
            try:
                stored = json.loads(self.path.read_bytes())
                self.content = {key: stored[key] for key in self.content}
            except (ValueError, KeyError, TypeError) as error:
                raise DamagedFile(f"{self.path} is damaged; move it away to search anew") from error
            check_format(self.content["format"], self.path)

    def note(self, part: str, key: str, value: object) -> None:
        """Store a value under "plays" or "outcomes"."""
        self.content[part][key] = value
        with files.atomic(self.path) as file:
            file.write(json.dumps(self.content).encode())
