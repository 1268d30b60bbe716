"""Training waits for no library that only tables and figures need."""

import subprocess
import sys

from pgjax.core.deferred import deferring

SCRIPT = """
import sys, pgjax as pg
heavy = {"pandas", "scipy.stats", "scipy.sparse", "matplotlib.pyplot", "seaborn"}
loaded = []
env = pg.make("Catch-bsuite")
look = lambda row: loaded.append(heavy & set(sys.modules))
results = pg.sweep(pg.LinearQ(), env, 10, 2, evaluations=1, callback=look)
assert loaded and not any(loaded), loaded
assert len(results.summary()) == 1
import gymnax, jax
catch, params = gymnax.make("Catch-bsuite")
figure, _ = catch.render(catch.reset(jax.random.key(0), params)[1], params)
assert sys.modules["matplotlib.pyplot"].gcf() is figure
"""


def test_a_sweep_trains_before_they_load_and_gymnax_still_draws(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "Agg")
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)


def test_a_deferred_module_loads_at_its_first_use(tmp_path, monkeypatch):
    (tmp_path / "slow_one.py").write_text("VALUE = 3")
    monkeypatch.syspath_prepend(tmp_path)
    with deferring("slow_one", "sys"):
        import slow_one

        assert "VALUE" not in vars(slow_one)
        assert slow_one.VALUE == 3
    assert sys.modules.pop("slow_one") is not slow_one
    assert sys.modules["sys"] is sys


LIMITED = """
import threadpoolctl
from pgjax.training.chunk import one_thread_for_each_solve
with one_thread_for_each_solve():
    import scipy.linalg
    assert all(x["num_threads"] == 1 for x in threadpoolctl.threadpool_info())
"""


def test_scipys_lapack_has_one_thread_though_nothing_had_loaded_it(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    subprocess.run([sys.executable, "-c", LIMITED], check=True)
