"""A sweep's callback that logs to Weights & Biases."""

import math
from collections.abc import Mapping
from typing import Any, Self

from pgjax.core.extras import imported
from pgjax.experiments.labels import setting_name
from pgjax.experiments.plan import Plan, Run

# Each open run holds a thread and files. The rows of further runs wait for their turn.
_MOST_OPEN = 16
_LABELS = ("algorithm", "env", "seed", "setting", "point", "row", "step")


class WandB:
    """`with WandB(project=...) as log: sweep(..., callback=log)`. `options` go to `wandb.init`.

    Each seed is a run, with its fields as its config and its setting as its group. A sweep that
    resumes goes on with the same runs.
    """

    def __init__(self, project: str, **options: Any) -> None:
        self._wandb = imported("wandb", "wandb", "WandB")
        self._options: dict[str, Any] = {"project": project} | options
        self._plans: dict[str, Plan] = {}
        self._open: dict[Run, Any] = {}
        self._waiting: dict[Run, list[dict[str, Any]]] = {}

    def expect(self, plan: Plan) -> None:
        """The sweep calls this before its first row."""
        self._plans |= dict.fromkeys(plan.records, plan)

    def __call__(self, row: dict[str, Any]) -> None:
        run, plan = (row["setting"], row["seed"]), self._plans.get(row["setting"])
        self._waiting.setdefault(run, []).append(row)
        is_last = plan is not None and row["row"] == plan.logging.rows - 1
        if is_last or run in self._open or len(self._open) < _MOST_OPEN:
            self._send(run)
        if is_last:
            self._open.pop(run).finish()

    def _send(self, run: Run) -> None:
        rows = self._waiting.pop(run)
        if run not in self._open:
            self._open[run] = self._begin(rows[0])
        for row in rows:
            values = {k: float(x) for k, x in row.items() if k not in _LABELS and not math.isnan(x)}
            self._open[run].log(values, step=row["step"], commit=True)

    def _begin(self, row: Mapping[str, Any]) -> Any:
        setting, seed = row["setting"], row["seed"]
        config = {name: row[name] for name in ("algorithm", "env", "seed", "setting")}
        if plan := self._plans.get(setting):
            config = plan.config(setting) | config
        group = f"{setting_name(row)} on {row['env']}"[:100] + f" ({setting[:6]})"
        own = {"id": f"{setting}-{seed}", "name": f"{group}, seed {seed}", "group": group}
        own |= {"job_type": "train", "resume": "allow", "reinit": "create_new"}
        config |= row["point"] | dict(self._options.get("config", {}))
        return self._wandb.init(**own | self._options | {"config": config})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Send what is left of the runs that did not finish, and close them."""
        for run in [*self._open, *self._waiting.keys() - self._open.keys()]:
            if run in self._waiting:
                self._send(run)
            self._open.pop(run).finish(exit_code=1)
