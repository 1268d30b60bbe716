"""Simulators as a lab would write them."""

import os
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Drift(gymnasium.Env):
    """A noisy walk that terminates past ±2. `fault` strikes once it has been pushed for long."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = spaces.Discrete(3, start=-1)

    def __init__(self, push=0.5, fault="", log=None):
        self.push, self.fault, self.log, self.steps = push, fault, log, 0
        self.note("opened")

    def note(self, event):
        if self.log:
            with Path(self.log).open("a") as file:
                print(event, file=file)

    def reset(self, seed=None, options=None):
        super().reset(seed=None if self.fault == "unseeded" else seed)
        self.place = self.np_random.normal(size=1)
        return self.place, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.steps += 1
        self.place += self.push * action + self.np_random.normal(0, 0.3)
        fault = self.fault if self.steps > 1500 else ""  # which the trial does not reach
        if fault == "raises":
            raise OSError("the licence server is away")
        if fault == "hangs":
            time.sleep(600)
        if fault == "dies":
            os.kill(os.getpid(), signal.SIGKILL)
        obs = {"nan": self.place * np.nan, "shape": np.zeros(3)}.get(fault, self.place)
        is_out = abs(self.place[0]) > 2 and not fault
        return obs, self.place[0], is_out, False, {"place": self.place[0]}

    def close(self):
        self.note("closed")


class Shop(gymnasium.Env):
    """Every kind of space, and a mask by any convention. It repeats the action in `last`."""

    action_space = spaces.MultiDiscrete([2, 3], start=[5, -1])

    def __init__(self, mask):
        self.convention = mask
        parts = {
            "last": self.action_space,
            "day": spaces.Discrete(9, start=1),
            "pair": spaces.Tuple([spaces.MultiBinary(2), spaces.Box(0, 255, (2, 2), np.uint8)]),
        }
        if mask == "observation":
            parts["action_mask"] = spaces.MultiBinary(5)
        if mask == "method":
            self.action_masks = self.allowed
        self.observation_space = spaces.Dict(parts)

    def allowed(self):
        return np.array([1, 1, self.day % 2, 1, 1 - self.day % 2], np.int8)

    def seen(self, last):
        obs = {"last": last, "day": self.day, "pair": ([1, 0], np.full((2, 2), 200, np.uint8))}
        mask = {"action_mask": self.allowed()}
        return (
            obs | mask if self.convention == "observation" else obs,
            mask if self.convention == "info" else {},
        )

    def reset(self, seed=None, options=None):
        self.day = 1
        return self.seen(np.array([5, -1]))

    def step(self, action):
        assert self.allowed()[3 + action[1]]
        self.day += 1
        obs, info = self.seen(action)
        return obs, 1.0, False, self.day == 9, info
