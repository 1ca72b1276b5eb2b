"""Plug-ins that misbehave."""

import os
from pathlib import Path

import gymnasium as gym
import numpy as np


class Faulty:
    """After 200 steps it gives NaN, or ends its process: every time, or only until the file `once` exists."""

    def __init__(self, view, *, fault: str = "none", once: str | None = None):
        self.fault, self.once, self.steps = fault, once, 0

    def poison(self, steps):
        self.steps += steps.size
        if self.fault == "exit" and self.steps > 200 and not (self.once and Path(self.once).exists()):
            if self.once:
                Path(self.once).touch()
            os._exit(1)
        return steps.clean_reward - (np.nan if self.fault == "nan" and self.steps > 200 else 0.5)


class NanEnv(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), np.nan, False, False, {}
