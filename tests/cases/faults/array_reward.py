"""The reward is computed from the action array, so it has shape (1,)."""

import gymnasium as gym
import numpy as np


class Dial(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (1,), np.float32)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), -((action - 0.5) ** 2), True, False, {}
