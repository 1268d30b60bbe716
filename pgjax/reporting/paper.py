"""The report's main figures and tables at the sizes of a paper, and an article that sets them."""

import itertools

from pgjax.analysis import latex, plots, tables
from pgjax.experiments.labels import method_name
from pgjax.experiments.results import Results
from pgjax.experiments.score_table import CAPTION, ScoreTable
from pgjax.reporting.page import Page

SECTION = "For a paper"
CURVES = "The interquartile mean (IQM) over seeds, with its 95% bootstrap interval."

_ROWS_OF_PANELS = 5
_TALLEST_INCHES = 7.1


class Article:
    """Two columns, with a float for each figure and table that fits a page."""

    def __init__(self, page: Page) -> None:
        self._page, self._floats, self._long = page, list[str](), list[str]()

    def add(self, file: str, width: str, caption: str) -> None:
        """A longer table follows the floats, and a taller figure is left out."""
        is_table, text = file.endswith(".tex"), rf"\raggedright {latex.escaped(caption)}"
        kind, command = ("table", "input") if is_table else ("figure", "includegraphics")
        kind, content = kind + "*" * (width == "page"), rf"\{command}{{{file}}}"
        if is_table and self._page.contents[file].count(rb"\\") > latex.MOST_LINES:
            columns = r"\onecolumn" if width == "page" else r"\twocolumn"
            self._long.append(f"{columns}\n{{{text}\\par}}\\medskip\n{content}")
        elif is_table or self._page.heights[file] <= _TALLEST_INCHES:
            lines = rf"\begin{{{kind}}}[tp]", r"\centering", content, rf"\caption{{{text}}}"
            self._floats.append("\n".join([*lines, rf"\end{{{kind}}}"]))

    def source(self) -> str:
        head = r"\documentclass[twocolumn]{article}", r"\usepackage{booktabs,graphicx}"
        pages = ("\n".join(x) for x in itertools.batched(self._floats, 12, strict=False))
        body = r"\begin{document}", r"\section*{Results}", "\n\\clearpage\n".join(pages)
        return "\n".join([*head, *body, *self._long, r"\end{document}", ""])


def add_main_results(page: Page, article: Article, results: Results) -> None:
    """The table of methods by environments and the curves, each at both widths."""
    table = ScoreTable(results)
    forms = {"-column.tex": table.latex("column"), "-page.tex": table.latex("page")}
    forms |= {".md": table.markdown(), ".csv": tables.to_csv(table.numbers())}
    frame = table.frame().reset_index(allow_duplicates=True)
    page.table(SECTION, "scores", frame, CAPTION, forms, [[False, *row] for row in table.bold()])
    records = [results.settings[key] for key in results.winners()]
    envs, methods = (
        list(dict.fromkeys(x["env"] for x in records)),
        len(set(map(method_name, records))),
    )
    rows = _ROWS_OF_PANELS if methods <= len(plots.COLOURS) else 1
    for width, across in (("page", 4), ("column", 2 if rows > 1 else 1)):
        article.add(f"tables/scores-{width}.tex", width, CAPTION)
        parts = list(itertools.batched(envs, across * rows, strict=False))
        # What takes several columns is better off across the page.
        for number, part in enumerate(parts if width == "page" or len(parts) == 1 else (), 1):
            shown = results.select(env=list(part)) if len(parts) > 1 else results
            name = f"curves-{width}" + f"-{number}" * (number > 1)
            caption = f"Each method's best setting, at the width of a {width}. {CURVES}"
            article.add(page.figure(SECTION, name, shown.plot(width=width), caption), width, CURVES)
