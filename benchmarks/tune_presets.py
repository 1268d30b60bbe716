"""Tune a preset with `pg.tune`, and print its table for pgjax/experiments/presets/.

    python benchmarks/tune_presets.py ppo Acrobot-v1 --axis gae_lambda "Uniform(0.7, 1)"

The search starts from the present preset. Without `--axis` it takes the default space. The winner
is scored on seeds from 1000, which chose nothing. Those below 100 stay unused, for the manual.
An offline learner gets the Pendulum data of `baselines.py`.
"""

import argparse
import json
from pathlib import Path

from baselines import mixed_pendulum

import pgjax as pg
from pgjax.core import text

FIRST_CHECK_SEED = 1000


def table(name: str, algo: pg.Algorithm, env: str, steps: int) -> str:
    """The TOML of the fields that differ from the algorithm's defaults."""
    defaults = pg.algorithm(name).fields()
    lines = [f"[{json.dumps(env)}]", 'origin = "tuned"', f"steps = {steps:_}"]
    for field, value in algo.fields().items():
        if field != "dataset" and text.describe(value) != text.describe(defaults[field]):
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
    parser.add_argument("--runs", type=int, default=30, help="the search's budget")
    parser.add_argument("--check-seeds", type=int, default=8)
    parser.add_argument("--out", type=Path, help="a folder, from which the search resumes")
    options = parser.parse_args()

    name, env = options.algorithm, options.env
    steps = options.steps or pg.preset_steps(name, env)
    algo = pg.preset(name, env, steps)
    tuned = pg.tune(
        algo.replace(dataset=mixed_pendulum()) if "dataset" in algo.fields() else algo,
        env,
        {field: text.parse(x) for field, x in options.axis} or None,
        steps=steps,
        budget=options.runs * steps,
        seeds=range(FIRST_CHECK_SEED, FIRST_CHECK_SEED + options.check_seeds),
        out=options.out,
    )
    print(f"{tuned}\n\n{table(name, tuned.best, env, steps)}")


if __name__ == "__main__":
    main()
