"""The workloads on which pgjax and Rejax are compared, with each library's spelling of them."""

from typing import Any, NamedTuple


class Workload(NamedTuple):
    algorithm: str
    env: str
    seeds: int
    steps: int
    target: float
    """The ratio of speeds to reach."""
    pgjax: dict[str, Any]
    rejax: dict[str, Any]


_ROLLOUT = {"num_envs": 4, "num_steps": 128, "num_epochs": 4, "num_minibatches": 4}
_PPO = {
    "pgjax": _ROLLOUT | {"learning_rate": 7.5e-4, "value_clip": 0.2, "max_grad_norm": None},
    "rejax": _ROLLOUT | {"learning_rate": 7.5e-4, "agent_kwargs": {"activation": "tanh"}},
}

_REPLAY = {"num_envs": 10, "buffer_size": 50_000, "batch_size": 100, "learning_rate": 1e-3}
_DQN = {
    "pgjax": _REPLAY
    | {
        "learning_starts": 1000,
        "target_update_period": 500,
        "epsilon": "LinearSchedule(1, 0.05, 1e4)",
    },
    "rejax": _REPLAY
    | {"fill_buffer": 1000, "target_update_freq": 500, "polyak": 0.0, "exploration_fraction": 0.25}
    | {"agent_kwargs": {"activation": "relu"}},
}

WORKLOADS = {
    "ppo-64": Workload("ppo", "CartPole-v1", 64, 76_800, 2, **_PPO),
    "ppo-1": Workload("ppo", "CartPole-v1", 1, 307_200, 1.5, **_PPO),
    "dqn-16": Workload("dqn", "CartPole-v1", 16, 40_000, 8, **_DQN),
    "dqn-1": Workload("dqn", "CartPole-v1", 1, 40_000, 4, **_DQN),
}

# The main job: each library with its own tuned settings, from the start of the process.
MAIN_JOB_COMMAND = ["train", "ppo", "CartPole-v1", "--seeds", "32"]
_REJAX_TUNED = {"num_envs": 5, "num_steps": 100, "num_epochs": 5, "num_minibatches": 5}
MAIN_JOB = Workload("ppo", "CartPole-v1", 32, 100_000, 2, {}, _PPO["rejax"] | _REJAX_TUNED)
