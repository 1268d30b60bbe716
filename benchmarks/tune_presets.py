"""Tune a preset by random search, and print its table for pgjax/experiments/presets/.

    python benchmarks/tune_presets.py ppo Acrobot-v1 --axis gae_lambda "Uniform(0.7, 1)"

The search starts from the present preset, on seeds from 100. Without `--axis` it draws the learning
rate within a factor of ten. The winner and the present preset are then scored on seeds from 1000,
which chose nothing. Seeds below 100 stay unused, for the manual's scores.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import pgjax as pg
from pgjax.core import text
from pgjax.experiments.grid import LogUniform, Uniform

FIRST_SEARCH_SEED, FIRST_CHECK_SEED = 100, 1000


def around_learning_rate(algo: pg.Algorithm) -> dict[str, Any]:
    rate = algo.learning_rate
    axis, rate = (
        ("learning_rate.start", rate.start) if hasattr(rate, "start") else ("learning_rate", rate)
    )
    return {axis: LogUniform(rate / 10, rate * 10)}


def table(name: str, algo: pg.Algorithm, env: str, steps: int) -> str:
    """The TOML of the fields that differ from the algorithm's defaults."""
    defaults = pg.algorithm(name).fields()
    lines = [f"[{json.dumps(env)}]", 'origin = "tuned"', f"steps = {steps:_}"]
    for field, value in algo.fields().items():
        if text.describe(value) != text.describe(defaults[field]):
            is_plain = isinstance(value, bool | int | float | str)
            lines.append(f"{field} = {json.dumps(value if is_plain else text.describe(value))}")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("algorithm")
    parser.add_argument("env")
    parser.add_argument(
        "--axis",
        nargs=2,
        action="append",
        default=[],
        metavar=("FIELD", "VALUES"),
        help='"Uniform(a, b)", "LogUniform(a, b)" or a list such as "[4, 8]"',
    )
    parser.add_argument("--steps", type=int, help="by default the present preset's")
    parser.add_argument("--samples", type=int, default=32)
    parser.add_argument("--seeds", type=int, default=4, help="for each sample")
    parser.add_argument("--check-seeds", type=int, default=16)
    parser.add_argument("--out", type=Path, help="a folder, from which the search resumes")
    options = parser.parse_args()
    if options.seeds > FIRST_CHECK_SEED - FIRST_SEARCH_SEED:
        parser.error("so many --seeds would reach those of the check")

    name, env = options.algorithm, options.env
    steps = options.steps or pg.preset_steps(name, env)
    present = pg.preset(name, env, steps)
    grid = {field: text.parse(x) for field, x in options.axis} or around_learning_rate(present)
    samples = options.samples if any(isinstance(x, Uniform) for x in grid.values()) else None
    scoring = {"evaluations": 1, "episodes": 64}
    seeds = range(FIRST_SEARCH_SEED, FIRST_SEARCH_SEED + options.seeds)
    search = pg.sweep(present, env, steps, seeds, grid, samples=samples, out=options.out, **scoring)
    (best,) = search.winners()
    winner, _ = search.configuration(best)

    fresh = range(FIRST_CHECK_SEED, FIRST_CHECK_SEED + options.check_seeds)
    print(pg.sweep({"winner": winner, "present": present}, env, steps, fresh, **scoring))
    print(f"\n{table(name, winner, env, steps)}")


if __name__ == "__main__":
    main()
