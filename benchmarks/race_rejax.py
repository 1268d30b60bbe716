"""One of Rejax's entries in `races.py`, at its best: `race_rejax.py TASK NUMBER LIMIT BEGUN`."""

import os
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import rejax
from common import RaceClock
from races import RACES
from rejax.buffers import ReplayBuffer
from run_rejax import sample_with_replacement, score


def main(task: str, number: str, limit: str, begun: str) -> None:
    ReplayBuffer.sample = sample_with_replacement
    race, clock = RACES[task], RaceClock(float(begun), float(limit))
    entry = race.peers[int(number)]
    algo = rejax.get_algo(entry.algorithm).create(
        env=task, total_timesteps=entry.steps, **entry.settings
    )

    def strong(state: Any) -> Any:  # or else the second call would compile again
        return jax.tree.map(lambda x: jnp.asarray(x, jnp.asarray(x).dtype), state)

    def advance(state: Any, steps: int) -> Any:
        return jax.lax.while_loop(lambda x: x.global_step < steps, algo.train_iteration, state)

    keys = jax.random.split(jax.random.PRNGKey(0), race.seeds)
    start = jax.jit(lambda key: strong(algo.init_state(key)))
    scored = jax.jit(lambda state, key: score(algo, state, key, race.episodes))
    with ThreadPoolExecutor(os.process_cpu_count()) as pool:
        compiling = pool.submit(jax.jit(advance).lower(start.eval_shape(keys[0]), 0).compile)
        states, compiled = list(map(start, keys)), compiling.result()

        def advanced(state: Any, steps: int) -> Any:
            return jax.block_until_ready(compiled(state, steps))

        for steps in range(entry.every, entry.steps + 1, entry.every):
            states = list(pool.map(advanced, states, [steps] * race.seeds))
            clock.report(steps, lambda: list(pool.map(lambda *x: float(scored(*x)), states, keys)))  # noqa: B023


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(*sys.argv[1:])
