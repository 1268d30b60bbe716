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
    convolution: bool = False
    """Whether Rejax's Q-network is replaced by the convolutional one."""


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

_PQN_ROLLOUT = {"num_envs": 128, "num_steps": 32, "num_epochs": 2, "num_minibatches": 32}
_PQN = {
    "pgjax": _PQN_ROLLOUT
    | {"network": "CNN(layer_norm=True)", "optimizer": "adam", "max_grad_norm": None}
    | {"learning_rate": 5e-4, "q_lambda": 0.65, "epsilon": "LinearSchedule(1, 0.05, 8192)"},
    "rejax": _PQN_ROLLOUT | {"learning_rate": 5e-4, "td_lambda": 0.65, "exploration_fraction": 0.5},
    "convolution": True,
}

_WIDE = {"num_envs": 64, "num_steps": 128, "num_epochs": 4, "num_minibatches": 8}
_PPO_MINATAR = {
    "pgjax": _PPO["pgjax"] | _WIDE | {"learning_rate": 5e-3, "network": "MLP(activation='relu')"},
    "rejax": _WIDE | {"learning_rate": 5e-3, "agent_kwargs": {"activation": "relu"}},
}

_ONLINE = {"num_envs": 1, "buffer_size": 50_000, "batch_size": 256, "learning_rate": 1e-3}
_SAC = {
    "pgjax": _ONLINE | {"learning_starts": 10, "tau": 0.005},
    "rejax": _ONLINE | {"fill_buffer": 10, "polyak": 0.995},
}
_TD3 = {
    "pgjax": _SAC["pgjax"] | {"exploration_noise": 0.1},
    # Rejax's noise is in the action's own units, and Pendulum's bound is 2.
    "rejax": _SAC["rejax"]
    | {"exploration_noise": 0.2, "target_noise": 0.4, "target_noise_clip": 1.0}
    | {"actor_kwargs": {"activation": "relu"}, "critic_kwargs": {"activation": "relu"}},
}

WORKLOADS = {
    "ppo-64": Workload("ppo", "CartPole-v1", 64, 76_800, 2, **_PPO),
    "ppo-1": Workload("ppo", "CartPole-v1", 1, 307_200, 1.5, **_PPO),
    "dqn-16": Workload("dqn", "CartPole-v1", 16, 40_000, 8, **_DQN),
    "dqn-1": Workload("dqn", "CartPole-v1", 1, 40_000, 4, **_DQN),
    "pqn-breakout": Workload("pqn", "Breakout-MinAtar", 4, 16_384, 8, **_PQN),
    "ppo-breakout": Workload("ppo", "Breakout-MinAtar", 8, 65_536, 2, **_PPO_MINATAR),
    "sac-8": Workload("sac", "Pendulum-v1", 8, 3000, 2, **_SAC),
    "td3-8": Workload("td3", "Pendulum-v1", 8, 3000, 2, **_TD3),
}

# The main job: each library with its own tuned settings, from the start of the process.
MAIN_JOB_COMMAND = ["train", "ppo", "CartPole-v1", "--seeds", "32"]
_REJAX_TUNED = {"num_envs": 5, "num_steps": 100, "num_epochs": 5, "num_minibatches": 5}
MAIN_JOB = Workload("ppo", "CartPole-v1", 32, 100_000, 2, {}, _PPO["rejax"] | _REJAX_TUNED)
