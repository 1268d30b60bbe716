"""Time one seed of a workload with Stable-Baselines3. Runs in that library's environment.

Its DQN has no double form, and neither of its learners can treat a time limit as an ending.
"""

import json
import sys

import torch
from common import peak_megabytes, timed
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from workloads import WORKLOADS


def main(name: str) -> None:
    workload = WORKLOADS[name]
    ours, is_ppo = workload.pgjax, workload.algorithm == "ppo"
    torch.set_num_threads(1)  # the faster choice for networks this small
    shared = {"learning_rate": ours["learning_rate"], "seed": 0, "device": "cpu"}
    envs = make_vec_env(workload.env, ours["num_envs"], seed=0)
    if is_ppo:
        model = PPO(
            "MlpPolicy",
            envs,
            n_steps=ours["num_steps"],
            n_epochs=ours["num_epochs"],
            batch_size=ours["num_envs"] * ours["num_steps"] // ours["num_minibatches"],
            clip_range_vf=ours["value_clip"],
            ent_coef=0.01,
            **shared,
        )
    else:
        model = DQN(
            "MlpPolicy",
            envs,
            buffer_size=ours["buffer_size"],
            batch_size=ours["batch_size"],
            learning_starts=ours["learning_starts"],
            target_update_interval=ours["target_update_period"],
            exploration_fraction=workload.rejax["exploration_fraction"],
            train_freq=1,
            **shared,
        )
    _, seconds = timed(model.learn, workload.steps)
    result = {"compile": 0, "run": seconds, "steps": model.num_timesteps}
    result["megabytes"] = peak_megabytes()
    score, _ = evaluate_policy(model, make_vec_env(workload.env), 16, deterministic=not is_ppo)
    print(json.dumps(result | {"returns": [float(score)]}))


if __name__ == "__main__":
    main(sys.argv[1])
