"""Time one workload through `pg.sweep`, with evaluation off and every other option as it comes."""

import json
import resource
import sys
import time

import jax
from workloads import WORKLOADS

import pgjax as pg
from pgjax.core.text import parsed


def main(name: str) -> None:
    workload = WORKLOADS[name]
    algo = pg.algorithm(workload.algorithm, **{k: parsed(v) for k, v in workload.pgjax.items()})
    env = pg.make(workload.env, time_limit_terminates=True)  # as Rejax has it

    # The budget is not part of the program, so a sweep of one step does all the compiling.
    begun = time.perf_counter()
    pg.sweep(algo, env, 1, workload.seeds, evaluations=0)
    compiled = time.perf_counter()
    results = pg.sweep(algo, env, workload.steps, workload.seeds, evaluations=0)
    result = {
        "compile": compiled - begun,
        "run": time.perf_counter() - compiled,
        "steps": int(results.scores()["step"].sum()),
        "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }
    returns = [
        float(pg.evaluate(*results.agent(seed), env, jax.random.key(seed), 16).mean())
        for seed in range(workload.seeds)
    ]
    print(json.dumps(result | {"returns": returns}))


if __name__ == "__main__":
    main(sys.argv[1])
