"""Writing figures and tables into a folder that may also hold a user's own files."""

import hashlib
import io
import itertools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from pgjax.core.errors import InputError
from pgjax.core.files import atomic

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LEDGER = ".pgjax-written"


def rendered(figure: "Figure", suffix: str, dpi: int | None = None) -> bytes:
    """A figure as the content of a file."""
    content = io.BytesIO()
    figure.savefig(content, format=suffix, dpi=dpi)
    return content.getvalue()


class OutputFolder:
    """A folder in which a file is replaced only if it is still as pgjax wrote it.

    A hidden ledger has a line with the hash and the name of each file written. Lines are only
    added, and before their file is, so neither a kill nor a second process makes it wrong.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    def _entries(self) -> set[bytes]:
        ledger = self.path / _LEDGER
        return set(ledger.read_bytes().splitlines()) if ledger.is_file() else set()

    def _is_free(self, name: str, entries: set[bytes]) -> bool:
        path = self.path / name
        if path.is_symlink() or not path.is_file():
            return not (path.is_symlink() or path.exists())
        return _entry(name, path.read_bytes()) in entries

    def require_free(self, names: Iterable[str]) -> None:
        """Raise `InputError` unless all these files can be written."""
        entries, taken = self._entries(), []
        for name in names:
            above = next(x for x in (self.path / name).parents if x.is_symlink() or x.exists())
            if not above.is_dir():
                raise InputError(f"{above} is not a folder; choose another place to write to")
            if not self._is_free(name, entries):
                taken.append(name)
        if taken:
            raise InputError(
                f"{self.path} holds files that pgjax has no record of writing, or that have been "
                f"edited since: {', '.join(taken)}; move them away, or choose another folder"
            )

    def free_name(self, stem: str, suffix: str) -> str:
        """`stem.suffix` or, if that is the user's, the first of `stem-2.suffix`, … that is not."""
        numbered = (f"{stem}-{number}.{suffix}" for number in itertools.count(2))
        names, entries = itertools.chain([f"{stem}.{suffix}"], numbered), self._entries()
        return next(name for name in names if self._is_free(name, entries))

    def write(self, contents: Mapping[str, bytes]) -> None:
        """Write all these files or, if any is in the way, none."""
        self.require_free(contents)
        self.path.mkdir(parents=True, exist_ok=True)
        new = set(itertools.starmap(_entry, contents.items())) - self._entries()
        with (self.path / _LEDGER).open("ab") as ledger:
            ledger.write(b"".join(entry + b"\n" for entry in sorted(new)))
        for name, content in contents.items():
            (self.path / name).parent.mkdir(exist_ok=True)
            with atomic(self.path / name, durable=False) as file:
                file.write(content)


def _entry(name: str, content: bytes) -> bytes:
    return f"{hashlib.sha256(content).hexdigest()}  {name}".encode()
