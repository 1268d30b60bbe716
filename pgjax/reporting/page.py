"""A report's blocks, and the files that go with each."""

import base64
import re
from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure

from pgjax.analysis import latex, tables
from pgjax.analysis.widths import inches
from pgjax.reporting.outputs import rendered

_MAX_PAGE_ROWS = 300


class Page:
    """Collects the page's blocks, and the content of each one's files."""

    def __init__(self) -> None:
        self.contents: dict[str, bytes] = {}
        self.heights: dict[str, float] = {}
        """Each PDF's, in inches."""
        self._names: set[str] = set()
        self.sections: dict[str, list[Mapping[str, object]]] = {}

    def _files(self, kind: str, name: str, *suffixes: str) -> list[str]:
        stem = re.sub(r"[^\w-]+", "_", name)[:80]
        while f"{kind}/{stem}".lower() in self._names:
            stem += "_more"
        self._names.add(f"{kind}/{stem}".lower())
        return [f"{kind}/{stem}{suffix}" for suffix in suffixes]

    def figure(self, section: str, name: str, figure: Figure, caption: str) -> str:
        """Add a figure, and return the name of its PDF."""
        pdf, png = files = self._files("figures", name, ".pdf", ".png")
        zoom = 1.5 if figure.get_figwidth() in map(inches, ("column", "page")) else 1
        self.contents[pdf], self.heights[pdf] = rendered(figure, "pdf"), figure.get_figheight()
        self.contents[png] = rendered(figure, "png", dpi=round(150 * zoom))
        plt.close(figure)
        image = base64.b64encode(self.contents[png]).decode()
        width = round(figure.get_figwidth() * 96 * zoom)
        block = {"caption": caption, "files": files, "image": image, "width": width}
        self.sections.setdefault(section, []).append(block)
        return pdf

    def table(
        self,
        section: str,
        name: str,
        table: pd.DataFrame,
        caption: str,
        forms: Mapping[str, str] | None = None,
        bold: Sequence[Sequence[bool]] | None = None,
    ) -> None:
        """Add a table. `forms` has its files by their endings, if not the usual CSV and LaTeX."""
        forms = forms or {".csv": tables.to_csv(table), ".tex": latex.to_latex(table)}
        files = self._files("tables", name, *forms)
        self.contents |= zip(files, map(str.encode, forms.values()), strict=True)
        if len(table) > _MAX_PAGE_ROWS:
            caption += f" The first {_MAX_PAGE_ROWS} of {len(table):,} rows; the files have all."
        shown = table.head(_MAX_PAGE_ROWS).itertuples(index=False)
        is_number = [pd.api.types.is_numeric_dtype(kind) for kind in table.dtypes]
        block = {
            "caption": caption,
            "files": files,
            "columns": [(x, is_number[i] or bool(bold and i)) for i, x in enumerate(table)],
            "rows": [[tables.cell(value) for value in row] for row in shown],
            "bold": bold,
        }
        self.sections.setdefault(section, []).append(block)
