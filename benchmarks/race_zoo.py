"""One core's seeds of an entry of SBX or SB3: `race_zoo.py CORE CORES TASK NUMBER LIMIT BEGUN`."""

import importlib
import os
import sys
import warnings
from typing import Any

from common import RaceClock
from races import RACES, Entry


def built(entry: Entry, task: str, seed: int) -> Any:
    """A model whose schedules span the whole budget, however it is cut into calls of `learn`."""
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    settings = dict(entry.settings)
    envs = make_vec_env(task, settings.pop("n_envs", 1), 1000 * seed)
    if settings.pop("normalize", False):
        envs = VecNormalize(envs, gamma=settings.get("gamma", 0.99))
    for name, value in entry.settings.items():
        if isinstance(value, tuple):  # it falls to zero
            settings[name] = lambda left, first=value[0]: left * first
    if name := settings.get("policy_kwargs", {}).get("activation_fn"):
        function = getattr(importlib.import_module("flax.linen"), name)
        settings["policy_kwargs"] = settings["policy_kwargs"] | {"activation_fn": function}
    kind = getattr(importlib.import_module(entry.library), entry.algorithm.upper())
    model = kind("MlpPolicy", envs, seed=1000 * seed, device="cpu", **settings)
    progress = model._update_current_progress_remaining
    model._update_current_progress_remaining = lambda steps, _: progress(steps, entry.steps)
    return model


def score(model: Any, task: str, episodes: int) -> float:
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import VecNormalize

    envs = make_vec_env(task, episodes, 10**6 + model.seed)
    if trained := model.get_vec_normalize_env():
        envs = VecNormalize(envs, training=False, norm_reward=False)
        envs.obs_rms = trained.obs_rms
    return float(evaluate_policy(model, envs, episodes)[0])


def main(core: str, cores: str, task: str, number: str, limit: str, begun: str) -> None:
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[int(core)]])
    importlib.import_module("torch").set_num_threads(1)
    race, clock = RACES[task], RaceClock(float(begun), float(limit))
    entry = race.peers[int(number)]
    models = [built(entry, task, seed) for seed in range(int(core), race.seeds, int(cores))]
    for steps in range(entry.every, entry.steps + 1, entry.every):
        for model in models:
            model.learn(steps - model.num_timesteps, reset_num_timesteps=False)
            clock.check()
        clock.report(steps, lambda: [score(model, task, race.episodes) for model in models])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(*sys.argv[1:])
