"""The presets on MuJoCo, Box2D and Craftax: `python benchmarks/suite_scores.py [WORD ...]`.

Words such as `sac` or `Hopper` choose rows, and `--out FOLDER` lets an interrupted command resume.
The score is the mean return of the training episodes in the last twentieth of each run, as the
published figures are training returns. The exit status is 1 if a score misses its bar, or if an
untrained agent meets it.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from common import header, row
from controls import untrained

import pgjax as pg

SEEDS, ROWS = 4, 20
BARS = {
    ("ppo", "Hopper-v4"): 2383,
    ("ppo", "Walker2d-v4"): 2288,
    ("ppo", "HalfCheetah-v4"): 1443,
    ("ppo", "LunarLander-v3"): 200,
    ("sac", "HalfCheetah-v4"): 5400,
    ("ppo", "Craftax-Symbolic-v1"): 5.0,
}


def measure(name: str, env: str, folder: Path) -> bool:
    """Print the row, and say whether it meets its bar."""
    out, bar = folder / f"{name}-{env}", BARS[name, env]
    log = pg.sweep(name, env, seeds=SEEDS, evaluations=ROWS, episodes=0, out=out).to_dataframe()
    scores = log.groupby("seed")["train_return"].last(skipna=False)
    before = untrained(pg.preset(name, env), env, range(2), 8)["eval_return"].max()
    is_met = bool(scores.mean(skipna=False) >= bar > before)
    each = ", ".join(f"{x:.4g}" for x in scores)
    cells = f"{scores.mean():.4g} ({each})", f"{before:.3g}"
    if not is_met:
        print(f"{name} on {env} does not pass {bar}", file=sys.stderr)
    row(env, f"`{name}`", f"{pg.preset_steps(name, env) / 1000:,g}k", *cells)
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="keep the rows that have all of these")
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    chosen = [pair for pair in BARS if all(word in " ".join(pair) for word in options.words)]
    if not chosen:
        parser.error(f"no row has all of: {', '.join(options.words)}")
    header("Task", "Algorithm", "Steps", "Score (each seed's)", "Untrained")
    with tempfile.TemporaryDirectory() as scratch:
        return int(not all([measure(*pair, options.out or Path(scratch)) for pair in chosen]))  # noqa: C419


if __name__ == "__main__":
    sys.exit(main())
