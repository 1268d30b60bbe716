"""The presets beside published scores: `python benchmarks/scores.py [WORD ...]`.

Trains each preset on seeds from 0, which tuning never uses, and prints the table. Words such as
`dqn` or `MinAtar` choose rows. `--write` puts those rows into docs/deep-rl.md, and `--out FOLDER`
lets an interrupted command resume. The exit status is 1 if a score misses its bar, or
if an untrained agent meets it.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from controls import untrained

import pgjax as pg

PAGE = Path(__file__).parents[1] / "docs" / "deep-rl.md"
HEADER = (
    "| Task | Algorithm | Steps | Score | Untrained | Published | Its protocol |\n"
    + "|---" * 7
    + "|"
)


class Row(NamedTuple):
    env: str
    algorithm: str
    bar: float
    within: int
    """The most steps allowed; a longer preset is stopped there."""
    published: str
    protocol: str

    @property
    def label(self) -> str:
        return f"| {self.env} | `{self.algorithm}` |"


_CLEANRL = "CleanRL, 500k steps, late training episodes"
_ZOO = "SB3 zoo, {} steps, one run, mode"
_OLDER = "{}, older gymnax"
ROWS = [
    Row("CartPole-v1", "ppo", 495, 200_000, "490", _CLEANRL),
    Row("CartPole-v1", "dqn", 495, 200_000, "489", _CLEANRL),
    Row("CartPole-v1", "pqn", 495, 200_000, "495", _CLEANRL),
    Row("Acrobot-v1", "ppo", -86, 250_000, "-86", _CLEANRL),
    Row("Acrobot-v1", "dqn", -86, 250_000, "-92", _CLEANRL),
    Row("Acrobot-v1", "pqn", -86, 250_000, "-96", _CLEANRL),
    Row("MountainCar-v0", "dqn", -120, 500_000, "-195", _CLEANRL),
    Row("Pendulum-v1", "sac", -157, 20_000, "-157", _ZOO.format("20k")),
    Row("Pendulum-v1", "td3", -157, 20_000, "-152", _ZOO.format("20k")),
    Row("Pendulum-v1", "ppo", -175, 200_000, "-172", _ZOO.format("100k")),
    Row("Pendulum-v1", "trpo", -175, 200_000, "-175", _ZOO.format("100k")),
    Row("MountainCarContinuous-v0", "ppo", 90, 300_000, "88", _ZOO.format("20k")),
    Row("Breakout-MinAtar", "ppo", 40, 10**7, "40", _OLDER.format("PureJaxRL's plot")),
    Row("Breakout-MinAtar", "pqn", 40, 10**7, "40", _OLDER.format("PureJaxRL's plot of PPO")),
    Row("SpaceInvaders-MinAtar", "ppo", 168, 10**7, "168", _OLDER.format("PureJaxRL")),
    Row("Freeway-MinAtar", "ppo", 58, 10**7, "58", "gymnax's PPO checkpoint"),
    Row("Asterix-MinAtar", "pqn", 65, 10**7, "70", _OLDER.format("PQN's notebook, 10M steps")),
]


def control(row: Row) -> float:
    """The best score of three untrained agents."""
    return untrained(pg.preset(row.algorithm, row.env), row.env, range(3))["eval_return"].max()


def measure(row: Row, folder: Path) -> tuple[str, bool]:
    """The row of the table, and whether it meets its bar."""
    steps = min(pg.preset_steps(row.algorithm, row.env), row.within)
    is_minatar = row.env.endswith("-MinAtar")
    seeds, out = 3 if is_minatar else 16, folder / f"{row.algorithm}-{row.env}"
    results = pg.sweep(row.algorithm, row.env, steps, seeds, evaluations=1, episodes=128, out=out)
    summary = results.summary().iloc[0]
    if is_minatar:
        score = summary["mean"]
        spread = ", ".join(f"{x:.1f}" for x in results.scores()["score"])
    else:
        score, spread = summary["iqm"], f"{summary['iqm_low']:.1f} to {summary['iqm_high']:.1f}"
    baseline = control(row)
    met = bool(score >= row.bar > baseline and not summary["diverged"])
    if not met:
        print(f"{row.algorithm} on {row.env} does not pass {row.bar}", file=sys.stderr)
    diverged = f", {summary['diverged']} diverged" if summary["diverged"] else ""
    cells = (
        f"{steps / 1000:,g}k",
        f"{score:.1f} ({spread}){diverged}",
        f"{baseline:.1f}",
        row.published,
        row.protocol,
    )
    return f"{row.label} {' | '.join(cells)} |", met


def write(row: Row, line: str) -> None:
    """Replace the page's line for this row."""
    lines = PAGE.read_text("utf-8").splitlines()
    (place,) = (index for index, old in enumerate(lines) if old.startswith(row.label))
    lines[place] = line
    PAGE.write_text("\n".join(lines) + "\n", "utf-8")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="keep the rows that have all of these")
    parser.add_argument("--out", type=Path)
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    rows = [row for row in ROWS if all(word in row.label for word in options.words)]
    if not rows:
        parser.error(f"no row has all of: {', '.join(options.words)}")
    print(HEADER)
    all_met = True
    with tempfile.TemporaryDirectory() as scratch:
        for row in rows:
            line, met = measure(row, options.out or Path(scratch))
            print(line, flush=True)
            all_met &= met
            if options.write:
                write(row, line)
    return int(not all_met)


if __name__ == "__main__":
    sys.exit(main())
