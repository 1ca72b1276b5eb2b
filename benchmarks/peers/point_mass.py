"""A plain Gymnasium environment, as a user might write one. Both the testbed and the peers run this file."""

import gymnasium as gym
import numpy as np


class PointMass(gym.Env):
    """A mass on a plane, in a gusty wind, to be brought to rest at the origin."""

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (4,), np.float32)
        self.action_space = gym.spaces.Box(-1, 1, (2,), np.float32)

    def _observe(self) -> np.ndarray:
        return np.concatenate([self.position, self.velocity]).astype(np.float32)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.position, self.velocity = self.np_random.uniform(-1, 1, 2), np.zeros(2)
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple:
        force = np.clip(action, -1, 1) + 0.1 * self.np_random.standard_normal(2)
        self.velocity = 0.9 * self.velocity + 0.1 * force
        self.position = self.position + 0.1 * self.velocity
        return self._observe(), -float(np.linalg.norm(self.position)), False, False, {}
