"""pgjax beside Rejax: `python benchmarks/speed.py [WORKLOAD ...]`, on an otherwise idle machine.

Installs Rejax with this environment's jax in `benchmarks/.venv-peer`, then runs the two libraries
in turn, each in a fresh process, and prints the medians.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from importlib import metadata
from pathlib import Path
from typing import Any

from workloads import MAIN_JOB_COMMAND, WORKLOADS

import pgjax as pg

HERE = Path(__file__).parent


def install_peer() -> Path:
    """Rejax fails on gymnax 1.x, so it needs an environment of its own."""
    folder = HERE / ".venv-peer"
    same = [f"{name}=={metadata.version(name)}" for name in ("jax", "jaxlib", "flax", "optax")]
    requirements = ["rejax==0.1.3", "gymnax==0.0.9", *same]
    python, receipt = folder / "bin" / "python", folder / "installed.txt"
    if not receipt.exists() or receipt.read_text().split() != requirements:
        venv.create(folder, clear=True, with_pip=True, symlinks=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True)
        receipt.write_text("\n".join(requirements))
    return python


def measure(python: Any, script: str, name: str) -> dict[str, Any]:
    begun = time.time()
    output = subprocess.check_output([python, HERE / script, name], text=True)
    return json.loads(output.splitlines()[-1]) | {"begun": begun}


def median(runs: list[dict[str, Any]], field: str) -> float:
    return statistics.median(run[field] for run in runs)


def iqm(returns: Any) -> str:
    value, low, high = pg.statistics.aggregate(returns)
    return f"{value:.0f}" + (f" ({low:.0f} to {high:.0f})" if len(returns) > 1 else "")


def row(*cells: Any) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def equal_settings(names: list[str], peer: Path, repeats: int) -> None:
    header(
        "Workload",
        "Steps/s",
        "Rejax",
        "Ratio",
        "Target",
        "Compile, s",
        "Peak MB",
        "IQM return",
        "Rejax",
    )
    ratios = []
    for name in names:
        pairs = [
            (measure(sys.executable, "run_pgjax.py", name), measure(peer, "run_rejax.py", name))
            for _ in range(repeats)
        ]
        sides = [list(side) for side in zip(*pairs, strict=True)]
        ours, theirs = (median(side, "steps") / median(side, "run") for side in sides)
        ratios.append(ours / theirs)
        row(
            name,
            f"{ours / 1000:,.1f}k",
            f"{theirs / 1000:,.1f}k",
            f"{ratios[-1]:.2f}",
            WORKLOADS[name].target,
            " / ".join(f"{median(side, 'compile'):.1f}" for side in sides),
            " / ".join(f"{median(side, 'megabytes'):.0f}" for side in sides),
            *(iqm(side[0]["returns"]) for side in sides),
        )
    print(f"\nGeometric mean of the ratios: {statistics.geometric_mean(ratios):.2f}")


def main_job(peer: Path, repeats: int) -> None:
    """Whole processes. Rejax's clock stops when training does, and ours when the plot is saved."""
    cold, warm, theirs = [], [], []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "pgjax", *MAIN_JOB_COMMAND]
            environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/cache"}
            for times in (cold, warm):
                begun = time.time()
                subprocess.run(
                    command, cwd=folder, env=environment, check=True, capture_output=True
                )
                times.append(time.time() - begun)
            scores = pg.load(next(Path(folder, "runs").iterdir())).scores()["score"].to_numpy()
        result = measure(peer, "run_rejax.py", "main")
        theirs.append(result["ended"] - result["begun"])
    header("Main job", "Seconds", "Rejax's time over this", "IQM return")
    for title, times, returns in (
        ("pgjax, first time", cold, scores),
        ("pgjax, again", warm, scores),
        ("Rejax", theirs, result["returns"]),
    ):
        seconds = statistics.median(times)
        row(title, f"{seconds:.1f}", f"{statistics.median(theirs) / seconds:.2f}", iqm(returns))


def main() -> None:
    known = [*WORKLOADS, "main", "tabular", "others"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(known)} (default: all)")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(known):
        parser.error(f"unknown workloads: {', '.join(unknown)}")
    chosen, peer = options.workloads or known, install_peer()
    print(f"jax {metadata.version('jax')}, {os.cpu_count()} cores; pairs are pgjax / Rejax")
    if names := [name for name in chosen if name in WORKLOADS]:
        equal_settings(names, peer, options.repeats)
    if "main" in chosen:
        main_job(peer, options.repeats)
    for name, script in (("tabular", "tabular_baselines.py"), ("others", "every_algorithm.py")):
        if name in chosen:
            print(flush=True)
            subprocess.run([sys.executable, HERE / script], check=True)


if __name__ == "__main__":
    main()
