"""Training each method's best setting again, on seeds that had no part in its choice."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pgjax.core import checks
from pgjax.core.deferred import pd
from pgjax.core.errors import InputError
from pgjax.experiments.grid import Task
from pgjax.experiments.labels import method_name, task_name
from pgjax.experiments.score_table import ScoreTable
from pgjax.training.loop import MetricsFunction

if TYPE_CHECKING:
    from pgjax.experiments.results import Results

FIRST_SEED = 500_000_000
"""Far beyond a sweep's seeds, so that adding some of those never reaches a fresh one."""


def arguments(
    results: "Results", seeds: int, metrics: MetricsFunction | None, options: dict[str, Any]
) -> dict[str, Any]:
    """What `sweep` takes to do so."""
    ids, table = list(results.settings), ScoreTable(results)
    chosen = zip(results.first_places(), table.searches(), strict=True)
    searches = {ids[place.setting]: search for place, search in chosen}
    winners = {key: results.settings[key] for key in results.winners()}
    winners = {key: record for key, record in winners.items() if "sheet" not in record}
    if not winners:
        raise InputError("no setting has a finished run")
    out = options.get("out")
    if out and Path(out).expanduser().resolve() in [x.path.resolve() for x in results.stores]:
        raise InputError("the fresh runs need another folder than the sweep's own")
    logged = pd.DataFrame([record["logging"] for record in winners.values()])
    if logged["metrics"].any() and not metrics and "metrics" not in options:
        raise InputError(
            f"these runs logged the function {logged['metrics'].dropna().iloc[0]}, which a "
            "folder cannot hold; pass it as metrics=, or metrics=None to do without"
        )
    if logged["greedy"].nunique() > 1 and "greedy" not in options:
        raise InputError("only some of these runs were scored greedily; say greedy= for all")
    tasks = []
    for setting, record in winners.items():
        if "parent" in record:
            raise InputError(
                f"{record['algorithm']} follows a population's schedule, and its seeds are fresh "
                "already; for more, call tune again with other seeds"
            )
        if "start" in record and "start" not in options:
            raise InputError(
                f"{record['algorithm']} went on from other agents, which fresh seeds lack; "
                "pass such agents as start="
            )
        what = *results.configuration(setting), record["steps"]
        task = Task(*what, name=method_name(record), env_name=task_name(record))
        task.chosen, search = record["point"], searches[setting]
        task.noted = {"search": search, "tuned": "tuned"} if search else {}
        tasks.append(task)
    used = (spans[-1][1] for x in results.stores for spans in x.manifest()["seeds"].values())
    first = max(FIRST_SEED, *used)
    kept = {key: logged[key].max().item() for key in ("evaluations", "episodes", "greedy")}
    fresh = range(first, first + checks.size("seeds", seeds))
    return {"algo": tasks, "seeds": fresh, "metrics": metrics} | kept | options
