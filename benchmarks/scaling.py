"""Time and memory at ten times the steps, seeds or buffer: `python benchmarks/scaling.py`."""

import json
import sys

from common import header, in_new_process, peak_megabytes, row, timed

import pgjax as pg

BASE = {
    "ppo": {"steps": 100_000, "seeds": 4},
    "dqn": {"steps": 100_000, "seeds": 4, "buffer_size": 100_000},
    "q-learning": {"steps": 200_000, "seeds": 100},
}


def measure(name: str, grown: str) -> tuple[float, float]:
    """Seconds without compilation, and peak memory, with one size ten times its base."""
    sizes = {size: value * (10 if size == grown else 1) for size, value in BASE[name].items()}
    steps, seeds = sizes.pop("steps"), sizes.pop("seeds")
    algo, env = pg.algorithm(name, **sizes), "garnet" if name == "q-learning" else "CartPole-v1"
    pg.sweep(algo, env, 1, seeds)
    return timed(pg.sweep, algo, env, steps, seeds)[1], peak_megabytes()


def main() -> None:
    header("Algorithm", "Ten times", "Seconds", "Factor", "Peak MB")
    for name, sizes in BASE.items():
        before, small = in_new_process("scaling.py", name, "nothing")
        for size, value in sizes.items():
            after, large = in_new_process("scaling.py", name, size)
            cells = f"{before:.1f} → {after:.1f}", f"{after / before:.1f}"
            row(f"`{name}`", f"{value:,} {size}", *cells, f"{small:.0f} → {large:.0f}")


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:]))) if sys.argv[1:] else main()
