"""How long a command waits before it trains: `python benchmarks/start_up.py`.

The clock stops when the first of 32 seeds of PPO on CartPole has finished and is stored.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import header, row

COMMAND = [sys.executable, "-m", "pgjax", "train", "ppo", "CartPole-v1", "--seeds", "32"]


def seconds(out: Path) -> tuple[float, float]:
    """Until the first stored run, and until the end."""
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(out.parent / "cache")}
    begun = time.perf_counter()
    with subprocess.Popen(
        [*COMMAND, "--out", out], stdout=subprocess.DEVNULL, env=environment
    ) as command:
        while command.poll() is None and not any(out.glob("curves/*.npz")):
            time.sleep(0.02)
        first = time.perf_counter() - begun
    if command.returncode:
        sys.exit(command.returncode)
    return first, time.perf_counter() - begun


if __name__ == "__main__":
    pairs = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as folder:
            pairs.append([seconds(Path(folder, name)) for name in ("cold", "warm")])
    header("Command", "First run stored, s", "Whole command, s")
    for title, times in zip(("The first time", "Again"), zip(*pairs, strict=True), strict=True):
        row(title, *(f"{statistics.median(x):.1f}" for x in zip(*times, strict=True)))
