"""The workloads on which pgjax and its peers are compared, in each library's spelling."""

from typing import Any, NamedTuple


class Workload(NamedTuple):
    algorithm: str
    env: str
    seeds: int
    steps: int
    pgjax: dict[str, Any]
    rejax: dict[str, Any]
    convolution: bool = False
    """Whether Rejax's Q-network is replaced by the convolutional one."""
    interface: str = "sweep"
    """How pgjax is called: sweep, command, vmap, step or update."""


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

# Rejax chooses the next action in a pass of its own, as double Q-learning does.
_IQN = {
    "pgjax": _DQN["pgjax"] | {"head": "ImplicitHead(32, samples=32)", "double": True},
    "rejax": _DQN["rejax"] | {"num_tau_samples": 32, "num_tau_prime_samples": 32},
}

_PQN_ROLLOUT = {"num_envs": 128, "num_steps": 32, "num_epochs": 2, "num_minibatches": 32}
_PQN = {
    "pgjax": _PQN_ROLLOUT
    | {"network": "CNN(layer_norm=True)", "optimizer": "adam", "max_grad_norm": None}
    | {"learning_rate": 5e-4, "q_lambda": 0.65, "epsilon": "LinearSchedule(1, 0.05, 8192)"},
    "rejax": _PQN_ROLLOUT | {"learning_rate": 5e-4, "td_lambda": 0.65, "exploration_fraction": 0.5},
    "convolution": True,
}

_MANY = {"num_envs": 64, "num_steps": 128, "num_epochs": 4, "num_minibatches": 8}
_PPO_MINATAR = {
    "pgjax": _PPO["pgjax"] | _MANY | {"learning_rate": 5e-3, "network": "MLP(activation='relu')"},
    "rejax": _MANY | {"learning_rate": 5e-3, "agent_kwargs": {"activation": "relu"}},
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


def _changed(base: dict[str, Any], network: str = "", **shared: Any) -> dict[str, Any]:
    """The settings with those fields changed that both libraries spell alike."""
    ours = shared | ({"network": network} if network else {})
    return {"pgjax": base["pgjax"] | ours, "rejax": base["rejax"] | shared}


_PPO_WIDE = _changed(_PPO, "MLP((256, 256))")
_PPO_WIDE["rejax"]["agent_kwargs"] = {"activation": "tanh", "hidden_layer_sizes": (256, 256)}
_DQN_WIDE = _changed(_DQN, "MLP((256, 256), 'relu')", batch_size=96)
_DQN_WIDE["rejax"]["q_layers"] = (256, 256)
_SAC_WIDE = _changed(_SAC, "MLP((256, 256), 'relu')")
_SAC_WIDE["rejax"]["hidden_layer_sizes"] = (256, 256)
_ODD = {"num_envs": 6, "num_steps": 50, "num_epochs": 3, "num_minibatches": 3}
_PQN_SMALL = _changed(_PQN, "MLP(activation='relu', layer_norm=True)", **_ROLLOUT)
_PQN_SMALL["pgjax"]["epsilon"] = "LinearSchedule(1, 0.05, 25_600)"

TUNED = {
    "ppo-64": Workload("ppo", "CartPole-v1", 64, 76_800, **_PPO),
    "ppo-1": Workload("ppo", "CartPole-v1", 1, 307_200, **_PPO),
    "dqn-16": Workload("dqn", "CartPole-v1", 16, 40_000, **_DQN),
    "dqn-1": Workload("dqn", "CartPole-v1", 1, 40_000, **_DQN),
    "pqn-breakout-4": Workload("pqn", "Breakout-MinAtar", 4, 16_384, **_PQN),
    "ppo-breakout-8": Workload("ppo", "Breakout-MinAtar", 8, 65_536, **_PPO_MINATAR),
    "sac-8": Workload("sac", "Pendulum-v1", 8, 3000, **_SAC),
    "td3-8": Workload("td3", "Pendulum-v1", 8, 3000, **_TD3),
}
UNTUNED = {
    "ppo-256": Workload("ppo", "CartPole-v1", 256, 25_600, **_PPO),
    "ppo-acrobot-5": Workload("ppo", "Acrobot-v1", 5, 150_000, **_changed(_PPO, **_ODD)),
    "ppo-wide-3": Workload("ppo", "CartPole-v1", 3, 51_200, **_PPO_WIDE),
    "ppo-invaders-3": Workload("ppo", "SpaceInvaders-MinAtar", 3, 131_072, **_PPO_MINATAR),
    "dqn-wide-7": Workload("dqn", "Acrobot-v1", 7, 40_000, **_DQN_WIDE),
    "iqn-4": Workload("iqn", "CartPole-v1", 4, 10_000, **_IQN),
    "pqn-16": Workload("pqn", "CartPole-v1", 16, 51_200, **_PQN_SMALL),
    "sac-wide-1": Workload("sac", "Pendulum-v1", 1, 2000, **_SAC_WIDE),
}
INTERFACES = {
    f"{name}-{interface}-{seeds}": TUNED[base]._replace(seeds=seeds, interface=interface)
    for interface, seeds in (("command", 16), ("vmap", 16), ("step", 1), ("update", 1))
    for name, base in (("ppo", "ppo-64"), ("dqn", "dqn-16"))
}
ACCELERATOR = {"ppo-2048": TUNED["ppo-64"]._replace(seeds=2048)}
WORKLOADS = TUNED | UNTUNED | INTERFACES | ACCELERATOR
