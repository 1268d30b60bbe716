"""Results with made-up scores."""

from pathlib import Path

import numpy as np

import pgjax as pg
from pgjax.experiments import views
from pgjax.training.loop import Logging

METRICS = ("eval_return", "train_return", "value_error", "entropy")


class GivenScores:
    """A store whose runs have these final `scores [settings, seeds]`. NaN is a diverged run."""

    path = Path("given")

    def __init__(self, scores, records=None):
        scores = np.asarray(scores, float)
        records = records or [{"point": {"x": index}} for index in range(len(scores))]
        plain = {"algorithm": "a", "env": "e", "steps": 200, "point": {}}
        plain["logging"] = Logging(2).record()
        self.records = {f"s{index}": plain | record for index, record in enumerate(records)}
        self.seeds = frozenset(range(scores.shape[1]))
        self.runs = [(setting, seed) for setting in self.records for seed in sorted(self.seeds)]
        kinds = [("step", int), ("diverged", bool), *((name, float) for name in METRICS)]
        self.log = np.zeros((scores.size, 2), kinds)
        self.log["step"] = 100, 200
        self.log["diverged"][:, 1] = np.isnan(scores.ravel())
        for name in METRICS:
            self.log[name][:, 1] = scores.ravel()

    def logs(self, folder):
        yield "file", self.runs, self.log

    def first_rows(self):
        return []

    def results(self):
        view = {
            key: views.Entry(record, (views.Source(self, key, self.seeds),))
            for key, record in self.records.items()
        }
        return pg.Results(views.coloured(view), pg.sweep)


def given(scores, records=None):
    return GivenScores(scores, records).results()
