"""One step: order a whole number of crates, from 0 to `top`. The reward is -|order - best|."""

import gymnasium as gym
import numpy as np


class Order(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (1,), np.float32)

    def __init__(self, top=3, best=3, dtype="int64"):
        self.best, self.action_space = best, gym.spaces.Box(0, top, (1,), np.dtype(dtype))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), -abs(float(action[0]) - self.best), True, False, {}
