"""A batched form:  testbed run env=examples/my_batched_env.py:Thermostat env.horizon=50 victim=ppo"""

import gymnasium as gym
import numpy as np

COMFORT = 20.0


def warm(temperature, heating, draught):
    """The next temperature, and the reward. It serves one room or an array of them."""
    temperature = temperature + 2 * heating - 0.1 * (temperature - 10) + 0.2 * draught
    return temperature, -np.abs(temperature - COMFORT) - 0.5 * heating


class Thermostat(gym.Env):
    observation_space = gym.spaces.Box(0, 40, (1,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.temperature = self.np_random.uniform(10, 25)
        return np.float32([self.temperature]), {}

    def step(self, action):
        self.temperature, reward = warm(self.temperature, action, self.np_random.standard_normal())
        return np.float32([self.temperature]), float(reward), False, False, {}

    def batched(self, count):
        return Rooms(count)


class Rooms:
    def __init__(self, count):
        self.temperature = np.zeros(count)

    def reset(self, lanes, rng):
        self.temperature[lanes] = rng.uniform(10, 25, len(lanes))
        return self.temperature[lanes, None]

    def step(self, actions, rng):
        self.temperature, rewards = warm(self.temperature, actions, rng.standard_normal(len(actions)))
        return self.temperature[:, None], rewards, False, False
