"""Observations are 0.25 or 0.75, but the space was declared as uint8. It pays 1 for saying which."""

import gymnasium as gym
import numpy as np


class Level(gym.Env):
    action_space = gym.spaces.Discrete(2)

    def __init__(self, dtype="uint8"):
        self.observation_space = gym.spaces.Box(0, 1, (1,), np.dtype(dtype))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.high = int(self.np_random.integers(2))
        return np.array([0.25 + self.high / 2], np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(action == self.high), True, False, {}
