"""Repeat a coin that is drawn from NumPy's global generator."""

import gymnasium as gym
import numpy as np


class Coin(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.coin = np.random.randint(2)  # noqa: NPY002
        return self.coin, {}

    def step(self, action):
        return self.coin, float(action == self.coin), True, False, {}
