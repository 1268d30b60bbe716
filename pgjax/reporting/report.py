"""`report`: one self-contained page, with each figure and table also as a file for a paper."""

import base64
import re
from collections.abc import Mapping
from importlib import resources
from pathlib import Path

import jinja2
import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure

from pgjax.core.errors import InputError
from pgjax.experiments.labels import departs_from_budget, unit_of
from pgjax.experiments.results import Results
from pgjax.reporting import sensitivity, tables
from pgjax.reporting.comparison import Comparison
from pgjax.reporting.outputs import OutputFolder, rendered

_MAX_PAGE_ROWS = 300


class _Page:
    """Collects the page's blocks, and the content of each one's files."""

    def __init__(self) -> None:
        self.contents: dict[str, bytes] = {}
        self._names: set[str] = set()
        self.sections: dict[str, list[Mapping[str, object]]] = {}

    def _files(self, kind: str, name: str, *suffixes: str) -> list[str]:
        stem = re.sub(r"[^\w-]+", "_", name)[:80]
        while f"{kind}/{stem}" in self._names:
            stem += "_more"
        self._names.add(f"{kind}/{stem}")
        return [f"{kind}/{stem}.{suffix}" for suffix in suffixes]

    def figure(self, section: str, name: str, figure: Figure, caption: str) -> None:
        pdf, png = files = self._files("figures", name, "pdf", "png")
        with plt.rc_context({"pdf.fonttype": 42}):  # publishers refuse the default, Type 3
            self.contents[pdf] = rendered(figure, "pdf")
        self.contents[png] = rendered(figure, "png", dpi=150)
        plt.close(figure)
        image = base64.b64encode(self.contents[png]).decode()
        width = round(figure.get_figwidth() * 96)
        block = {"caption": caption, "files": files, "image": image, "width": width}
        self.sections.setdefault(section, []).append(block)

    def table(self, section: str, name: str, table: pd.DataFrame, caption: str) -> None:
        csv, tex = files = self._files("tables", name, "csv", "tex")
        self.contents[csv] = tables.to_csv(table).encode()
        self.contents[tex] = tables.to_latex(table).encode()
        if len(table) > _MAX_PAGE_ROWS:
            caption += f" The first {_MAX_PAGE_ROWS} of {len(table):,} rows; the files have all."
        shown = table.head(_MAX_PAGE_ROWS).itertuples(index=False)
        block = {
            "caption": caption,
            "files": files,
            "columns": [(x, pd.api.types.is_numeric_dtype(table[x])) for x in table],
            "rows": [[tables.cell(value) for value in row] for row in shown],
        }
        self.sections.setdefault(section, []).append(block)


def report(
    results: Results,
    out: str | Path | None = None,
    bounds: Mapping[str, tuple[float, float]] | None = None,
) -> Path:
    """Write the report into `out`, by default `report` in the results' folder; return its page.

    `bounds` gives an environment the scores that normalise to 0 and 1. If a file that pgjax did
    not write is in the way, nothing is written.
    """
    summary = results.summary()
    if not summary["runs"].any():
        raise InputError(f"no run in {results.path} has finished yet")
    if out is None and results.is_temporary:
        raise InputError("these results have no lasting folder; say where the report goes with out")
    folder = OutputFolder(results.path / "report" if out is None else Path(out))
    folder.require_free(["index.html"])  # before the slow part
    page, comparison = _Page(), Comparison(results, bounds)

    caption = "The interquartile mean (IQM) over seeds, with its 95% bootstrap interval."
    caption += " An arrowhead on the edge of a figure marks a score that failed runs made -inf."
    page.figure("Learning curves", "curves", results.plot(limit=1), caption)
    if has_choice := results.has_choice:
        page.figure("Learning curves", "more-curves", results.plot(limit=14), "More settings.")
        caption = "Each algorithm's best setting, scored on seeds that did not choose it."
        page.table("Final scores", "best", results.best(), caption)
    caption = f"Each setting's final {results.score}. A failed run counts as the worst, -inf."
    page.table("Final scores", "summary", summary, caption)
    _add_comparison(page, comparison)
    for axis, figure in sensitivity.line_figures(results):
        caption = f"The best setting at each value of {axis}, with its 95% interval."
        page.figure("Sensitivity", f"sensitivity-{axis}", figure, caption)
    for pair, figure in sensitivity.heat_maps(results):
        caption = "The best setting at each pair of values of {} and {}.".format(*pair)
        page.figure("Sensitivity", "heat-{}-{}".format(*pair), figure, caption)
    _add_records(page, results)

    source = (resources.files(__package__) / "report.html").read_text("utf-8")
    html = jinja2.Template(source, autoescape=True, trim_blocks=True).render(
        title=results.path.name,
        settings=len(summary),
        runs=summary["runs"].sum(),
        diverged=summary["diverged"].sum(),
        pending=summary["pending"].sum() if "pending" in summary else 0,
        has_choice=has_choice,
        sections=page.sections,
    )
    folder.write(page.contents | {"index.html": html.encode()})
    return folder.path / "index.html"


def _add_comparison(page: _Page, comparison: Comparison) -> None:
    section = "Across environments"
    if comparison.scores:
        caption = "Normalised scores of each algorithm's best settings, with stratified intervals."
        if comparison.left_out:
            caption += f" Left out for lack of a score somewhere: {', '.join(comparison.left_out)}."
        page.figure(section, "aggregates", comparison.interval_figure(), caption)
        page.table(section, "aggregates", comparison.aggregates(), "The same, in numbers.")
        page.figure(section, "profiles", comparison.profile_figure(), "Performance profiles.")
    else:
        caption = "No algorithm has a score on every task, so none is compared."
        page.table(section, "aggregates", pd.DataFrame({"algorithm": comparison.left_out}), caption)
    if len(comparison.scores) > 1:
        caption = "The chance that a run of one algorithm beats a run of another."
        page.table(section, "improvement", comparison.improvements(), caption)
    if comparison.bounds:
        caption = (
            "Steps until a normalised score of 0.9; no median if half the runs never get there."
        )
        page.table(section, "steps-to-reach", comparison.speeds(), caption)
        scale = [(env, *ends) for env, ends in comparison.bounds.items()]
        table = pd.DataFrame(scale, columns=["env", "low", "high"])
        page.table(section, "normalisation", table, "The scores that normalise to 0 and 1.")


def _add_records(page: _Page, results: Results) -> None:
    log = results.to_dataframe()
    first = log[log["diverged"]].drop_duplicates(["setting", "seed"])
    caption = "Each diverged run, and when it was flagged." if len(first) else "No run diverged."
    columns = ["algorithm", "env", *results.axes, "seed", "step"]
    page.table("Diverged runs", "diverged", first[columns], caption)

    is_unlike = any(map(departs_from_budget, results.as_run.values()))
    rows = [
        {"setting": results.name(setting), "steps": record["steps"]}
        | ({"unit": unit_of(record), "steps_taken": record["steps_taken"]} if is_unlike else {})
        | ({"tuned": record["tuned"]} if "tuned" in record else {})
        | {"algorithm": record["algorithm_settings"], "env": record["env_settings"]}
        | {"protocol": _pairs(record["protocol"])}
        | {"seeds": ", ".join(f"{a}-{b - 1}" for a, b in results.manifest["seeds"][setting])}
        for setting, record in results.as_run.items()
    ]
    caption = f"Logging: {_pairs(results.manifest['logging'])}."
    page.table("Settings", "settings", pd.DataFrame(rows), caption)
    machines = pd.DataFrame(results.manifest["machines"]).map(_pairs)
    page.table("Settings", "machines", machines, "Package versions and hardware.")


def _pairs(value: object) -> object:
    if isinstance(value, dict):
        return ", ".join(f"{key} {item}" for key, item in value.items())
    return ", ".join(value) if isinstance(value, list) else value
