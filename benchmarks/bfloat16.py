"""Speed and scores with and without bfloat16 products: `python benchmarks/bfloat16.py`."""

from common import header, rate, row, timed

import pgjax as pg

SEEDS = 8
CASES = (
    ("ppo", "CartPole-v1", (32, 32)),
    ("ppo", "CartPole-v1", (256, 256)),
    ("dqn", "CartPole-v1", (64, 64)),
)

if __name__ == "__main__":
    header("Preset", "Environment", "Layers", "Products", "Steps/s", "IQM return")
    for name, env, hidden in CASES:
        for products in "float32", "bfloat16":
            changes = {"network.hidden": hidden, "network.bfloat16": products == "bfloat16"}
            algo, steps = pg.preset(name, env).replace(**changes), pg.preset_steps(name, env)
            options = {"seeds": SEEDS, "evaluations": 1, "progress": False}
            pg.sweep(algo, env, 1, **options)  # compiles
            results, seconds = timed(pg.sweep, algo, env, steps, **options)
            score = "{:.0f} ({:.0f} to {:.0f})".format(
                *results.summary().iloc[0][["iqm", "iqm_low", "iqm_high"]]
            )
            row(f"`{name}`", env, hidden, products, rate(SEEDS * steps / seconds), score)
