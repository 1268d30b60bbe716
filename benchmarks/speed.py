"""Every speed figure: `python benchmarks/speed.py [NAME ...]`, on an otherwise idle machine.

Each measurement has a fresh process, and the libraries take turns. JAX's default device is used,
so the same command serves on a GPU.
"""

import argparse
import os
import statistics
import subprocess
import sys

import jax
import peers
from common import HERE
from workloads import ACCELERATOR, INTERFACES, TUNED, UNTUNED, WORKLOADS

SCRIPTS = {
    "algorithms": "every_algorithm.py",
    "evaluation": "evaluation_cost.py",
    "scaling": "scaling.py",
    "start": "start_up.py",
    "tabular": "tabular_baselines.py",
}
GROUPS = {"tuned": TUNED, "untuned": UNTUNED, "interfaces": INTERFACES, "accelerator": ACCELERATOR}


def main() -> None:
    parts = [*GROUPS, "sb3", *SCRIPTS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"workloads, or {', '.join(parts)} (default: all)")
    parser.add_argument("--repeats", type=int, default=3, help="of each comparison with a peer")
    options = parser.parse_args()
    if unknown := set(options.names) - {*parts, *WORKLOADS}:
        parser.error(f"unknown names: {', '.join(unknown)}; workloads are {', '.join(WORKLOADS)}")
    # Measurements start processes of their own, which must find the accelerator's memory free.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    device = jax.devices()[0].device_kind
    chosen = options.names or [x for x in parts if x != "accelerator" or device != "cpu"]
    print(f"jax {jax.__version__} on {device}, {os.cpu_count()} cores; pairs are pgjax / the peer")

    names = [x for name in chosen for x in GROUPS.get(name, [name]) if x in WORKLOADS]
    if names:
        ratios = peers.beside_rejax(names, options.repeats, device == "cpu")
        print()
        for group, members in (GROUPS | {"all": ratios}).items():
            if own := [ratios[name] for name in members if name in ratios]:
                print(f"Geometric mean, {group}: {statistics.geometric_mean(own):.2f}")
    if "sb3" in chosen:
        peers.beside_sb3(options.repeats)
    for name, script in SCRIPTS.items():
        if name in chosen:
            sys.stdout.flush()
            subprocess.run([sys.executable, HERE / script], check=True)


if __name__ == "__main__":
    main()
