"""`report`: one self-contained page, with each figure and table also as a file for a paper."""

from importlib import resources
from pathlib import Path

import jinja2
import pandas as pd

from pgjax.core.errors import InputError, lookup
from pgjax.experiments.labels import ablated, departs_from_budget, method_name, unit_of
from pgjax.experiments.manifest import ranges
from pgjax.experiments.results import Results
from pgjax.experiments.score_table import ScoreTable
from pgjax.reporting import paper, searches, sensitivity
from pgjax.reporting.comparison import Comparison
from pgjax.reporting.outputs import OutputFolder
from pgjax.reporting.page import Page
from pgjax.reporting.scales import Bounds
from pgjax.tuning.importance import importances


def report(
    results: Results,
    out: str | Path | None = None,
    bounds: Bounds | None = None,
    baseline: str | None = None,
) -> Path:
    """Write the report into `out`, by default `report` in the results' folder; return its page.

    `bounds` has the scores that normalise to 0 and 1, for all environments or for each by name.
    An end may also be "random", or a method. Differences are from the method `baseline`, by default
    the best. If a file that pgjax did not write is in the way, nothing is written.
    """
    summary = results.summary()
    if not summary["runs"].any():
        raise InputError(f"no run in {results.path} has finished yet")
    if out is None and results.is_temporary:
        raise InputError("these results have no lasting folder; say where the report goes with out")
    folder = OutputFolder(results.path / "report" if out is None else Path(out))
    folder.require_free(["index.html"])  # before the slow part
    page, comparison = Page(), Comparison(results, bounds)
    differences, article = _differences(results, comparison, baseline), paper.Article(page)
    paper.add_main_results(page, article, results)

    caption = paper.CURVES
    caption += " An arrowhead on the edge of a figure marks a score that failed runs made -inf."
    page.figure("Learning curves", "curves", results.plot(limit=1), caption)
    if has_choice := results.has_choice:
        page.figure("Learning curves", "more-curves", results.plot(limit=14), "More settings.")
        caption = "Each algorithm's best setting, scored on seeds that did not choose it."
        page.table("Final scores", "best", results.best(), caption)
    caption = f"Each setting's final {results.score}. A failed run counts as the worst, -inf."
    page.table("Final scores", "summary", summary, caption)
    if len(differences):
        caption = "Mean differences, intervals, and the seeds that find each 80% of the time."
        page.table("Final scores", "differences", differences, caption)
        article.add("tables/differences.tex", "page", caption)
    _add_comparison(page, article, comparison)
    _add_tuning(page, article, results)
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
        by_area=results.choice == "auc",
        switched_off=_switched_off(results),
        sections=page.sections,
    )
    folder.write(
        page.contents | {"paper.tex": article.source().encode(), "index.html": html.encode()}
    )
    return folder.path / "index.html"


def _differences(results: Results, comparison: Comparison, baseline: str | None) -> pd.DataFrame:
    table = ScoreTable(results)
    names = list(dict.fromkeys(method_name(results.settings[key]) for key in results.winners()))
    if baseline is None and comparison.scores:
        baseline = comparison.aggregates().nlargest(1, "iqm")["algorithm"].item()
    baseline = lookup("baseline", baseline or names[0], names)
    return pd.concat(
        [pd.DataFrame(), *(table.differences(x, baseline) for x in names if x != baseline)]
    )


def _switched_off(results: Results) -> list[str]:
    """The best settings that have chosen a value which may turn an idea off."""
    records = (results.settings[key] for key in results.winners() if results.has_choice)
    return [
        f"{method_name(record)} on {record['env']} has {axis}={value}"
        for record in records
        for axis, value in record["point"].items()
        if value in (0, "None") and axis not in ablated(record) and not axis.startswith("env.")
    ]


def _add_tuning(page: Page, article: paper.Article, results: Results) -> None:
    caption = "What it took to choose each method's setting. The tuning of presets is not counted."
    page.table("Tuning", "tuning-budgets", results.tuning_budgets(), caption)
    article.add("tables/tuning-budgets.tex", "page", caption)
    for search in searches.searches(results):
        if len(search.schedule):
            caption = f"The schedule that population-based training found for {search.title}."
            page.figure(
                "Tuning", f"schedule-{search.title}", searches.schedule_figure(search), caption
            )
            page.table(
                "Tuning", f"schedule-{search.title}", search.schedule, "The same, in numbers."
            )
            continue
        table = importances(search.trials, search.axes)
        caption = (
            f"The search for {search.title}: the share of the ranking that each axis explains."
        )
        page.table("Tuning", f"importance-{search.title}", table, caption)
        figure = searches.trials_figure(search, table["axis"].tolist())
        caption = "Each setting tried. A star marks the winner, and those stopped early are hollow."
        page.figure("Tuning", f"trials-{search.title}", figure, caption)


def _add_comparison(page: Page, article: paper.Article, comparison: Comparison) -> None:
    section = "Across environments"
    if comparison.scores:
        caption = "Normalised scores of each algorithm's best settings, with stratified intervals."
        if comparison.left_out:
            caption += f" Left out for lack of a score somewhere: {', '.join(comparison.left_out)}."
        for name, width in (("aggregates", "page"), ("aggregates-column", "column")):
            article.add(
                page.figure(section, name, comparison.interval_figure(width), caption),
                width,
                caption,
            )
        page.table(section, "aggregates", comparison.aggregates(), "The same, in numbers.")
        article.add("tables/aggregates.tex", "page", caption)
        caption = "Performance profiles. Of over ten methods, all but the best ten are grey."
        article.add(
            page.figure(section, "profiles", comparison.profile_figure(), caption),
            "column",
            caption,
        )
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


def _add_records(page: Page, results: Results) -> None:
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
        | {"seeds": ", ".join(f"{a}-{b - 1}" for a, b in ranges(set(results.view[setting].seeds)))}
        | {"logging": _pairs(record["logging"])}
        for setting, record in results.as_run.items()
    ]
    page.table("Settings", "settings", pd.DataFrame(rows), "Every field, seed and protocol.")
    if results.stores:
        page.table("Settings", "versions", results.versions(), "Every version in the folders.")
        machines = [x for store in results.stores for x in store.manifest()["machines"]]
        page.table(
            "Settings", "machines", pd.DataFrame(machines).map(_pairs), "Packages and hardware."
        )


def _pairs(value: object) -> object:
    if isinstance(value, dict):
        return ", ".join(f"{key} {item}" for key, item in value.items())
    return ", ".join(value) if isinstance(value, list) else value
