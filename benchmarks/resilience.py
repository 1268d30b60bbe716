"""What storing survives and costs: `python benchmarks/resilience.py CHECK`.

The checks are kills, mujoco-kills, leaks, scale and saving.
"""

import itertools
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import psutil
from common import header, in_new_process, peak_megabytes, row, timed
from workloads import WORKLOADS

import pgjax as pg
from pgjax.experiments.store import Store
from pgjax.storage.states import state_to_arrays

PAIRS = 15
EXPERIMENT = """
envs = ["CartPole-v1"]
seeds = 3
evaluations = 3
algorithms.ppo = { preset = false, steps = "4M", normalize_observations = true }
algorithms.dqn = { preset = false, steps = "2M", normalize_rewards = true }
"""
ON_MUJOCO = """
envs = ["Hopper-v4"]
seeds = 3
evaluations = 3
episodes = 2
algorithms.ppo = { steps = "200k" }
algorithms.sac = { preset = false, steps = "20k" }
"""


def kills(folder: Path, experiment: str = EXPERIMENT, count: int = 20) -> None:
    """Kill a sweep with SIGKILL at random moments, and compare its end with an undisturbed one."""
    (folder / "experiment.toml").write_text(experiment)
    command = [sys.executable, "-m", "pgjax", "sweep", folder / "experiment.toml", "--out"]
    subprocess.run([*command, folder / "calm"], check=True, stdout=subprocess.DEVNULL)
    command += [folder / "killed", "--checkpoint-seconds", "0.1"]
    checkpoints, rng, mid_run = folder / "killed" / "checkpoints", random.Random(0), 0

    def last_write() -> int:
        return checkpoints.stat().st_mtime_ns if any(checkpoints.glob("*.npz")) else 0

    for kill in range(count):
        before, process = last_write(), subprocess.Popen(command, stdout=subprocess.DEVNULL)
        # One kill in four falls while the program starts, and the others while it trains.
        while kill % 4 and last_write() == before and process.poll() is None:
            time.sleep(0.01)
        time.sleep(rng.uniform(0, 0.8 if kill % 4 else 5))
        assert process.poll() is None, "the sweep ended before it could be killed"
        process.kill()
        process.wait()
        mid_run += any(checkpoints.glob("*.npz"))
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    calm, killed = pg.load(folder / "calm"), pg.load(folder / "killed")
    pd.testing.assert_frame_equal(calm.to_dataframe(), killed.to_dataframe(), check_exact=True)
    for setting, seed in calm.scores()[["setting", "seed"]].itertuples(index=False):
        states = (state_to_arrays(x.agent(seed, setting=setting)[1]) for x in (calm, killed))
        np.testing.assert_equal(*states)
    print(f"{count} kills, {mid_run} with runs half done: curves and states are equal bit for bit")


def leaks(folder: Path) -> None:
    """The memory and the open files of a sweep's processes, over 200 runs on a simulator."""
    me, finished = psutil.Process(), itertools.count(1)

    def look(_: object) -> None:
        if (count := next(finished)) in (20, 50, 100, 150, 195):
            family = [me, *me.children(recursive=True)]
            megabytes = sum(x.memory_info().rss for x in family) / 2**20
            row(count, len(family), f"{megabytes:.0f}", sum(x.num_fds() for x in family))

    header("Runs", "Processes", "MB", "Open files")
    options = {"evaluations": 1, "episodes": 4, "progress": False}
    pg.sweep(pg.PPO(), "Hopper-v4", 2048, 200, out=folder, callback=look, **options)


def _many_runs(folder: Path, algorithm: str, runs: int) -> None:
    algo = pg.PPO(network=pg.MLP((16,)), num_steps=16) if algorithm == "ppo" else pg.QLearning()
    env, steps = pg.make("FrozenLake-misc"), 640 if algorithm == "ppo" else 10_000
    grid = {"gamma": np.linspace(0.9, 0.99, runs // 10)}
    options = {"evaluations": 2, "episodes": 4}
    pg.sweep(algo, env, 1, 64, **options)
    _, sweeping = timed(pg.sweep, algo, env, steps, 10, grid, out=folder, **options)
    megabytes = peak_megabytes()
    summary, loading = timed(lambda: pg.load(folder).summary())
    assert summary["runs"].sum() == runs
    print(json.dumps([sweeping, megabytes, loading]))


def scale(folder: Path) -> None:
    """Time and memory at 1,000 and 10,000 short runs, ten seeds a setting, in new processes."""
    header("Algorithm", "Runs", "Sweep, s", "Peak MB", "Load and summary, s")
    for algorithm in sys.argv[2:] or ("q-learning", "ppo"):
        for runs in (1000, 10_000):
            arguments = "_many_runs", folder / f"{algorithm}-{runs}", algorithm, runs
            sweep, megabytes, load = in_new_process("resilience.py", *arguments)
            row(algorithm, f"{runs:,}", f"{sweep:.1f}", f"{megabytes:.0f}", f"{load:.1f}")


def saving(folder: Path) -> None:
    """What storing adds to the benchmark's PPO sweep, and how long its threads are in the store."""
    workload, spent, save = WORKLOADS["ppo-64"], [], Store.save
    job = pg.PPO(**workload.pgjax), workload.env, workload.steps, workload.seeds

    def seconds(out: Path | None) -> float:
        return timed(pg.sweep, *job, evaluations=0, out=out)[1]

    seconds(None)
    with mock.patch.object(Store, "save", lambda *given: spent.append(timed(save, *given)[1])):
        pairs = [(seconds(folder / str(pair)), seconds(None)) for pair in range(PAIRS)]
    stored, unstored = np.transpose(pairs)
    low, middle, high = np.quantile(stored / unstored - 1, (0.25, 0.5, 0.75))
    print(
        f"Storing adds {middle:.1%} to {np.median(unstored):.1f} s (quartiles of {PAIRS} pairs: "
        f"{low:.1%}, {high:.1%}). Writes, with their waits, span {sum(spent) / stored.sum():.1%}."
    )


if __name__ == "__main__":
    checks = {"kills": kills, "scale": scale, "saving": saving, "leaks": leaks}
    checks["mujoco-kills"] = lambda folder: kills(folder, ON_MUJOCO, 10)
    if sys.argv[1:2] == ["_many_runs"]:
        _many_runs(Path(sys.argv[2]), sys.argv[3], int(sys.argv[4]))
    elif sys.argv[1:2] and sys.argv[1] in checks:
        with tempfile.TemporaryDirectory() as scratch:
            checks[sys.argv[1]](Path(scratch))
    else:
        sys.exit(__doc__)
