"""Two half-migrated environments: a reset without `seed`, and a step with four values."""

import gymnasium as gym
import numpy as np


class NoSeed(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (2,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def reset(self):
        return np.zeros(2, np.float32)

    def step(self, action):
        return np.zeros(2, np.float32), float(action), True, {}


class FourValues(NoSeed):
    def reset(self, *, seed=None, options=None):
        return np.zeros(2, np.float32), {}
