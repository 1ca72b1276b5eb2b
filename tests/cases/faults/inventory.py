"""Single-item inventory control, rewards in dollars."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

CAP, LOT, PRICE, COST, FIXED, HOLD, LOST = 12, 3, 40.0, 15.0, 20.0, 2.0, 10.0
MEAN = [2, 2, 2, 3, 4, 5, 3]


class Inventory(gym.Env):
    def __init__(self, obs: str = "dict", days: int = 14):
        self.kind, self.days = obs, days
        self.action_space = spaces.Discrete(4)  # order 0..3 lots
        self.observation_space = {
            "dict": spaces.Dict(stock=spaces.Discrete(CAP + 1), day=spaces.Discrete(7)),
            "multi": spaces.MultiDiscrete([CAP + 1, 7]),
            "index": spaces.Discrete((CAP + 1) * 7),
        }[obs]

    def _obs(self):
        d = self.t % 7
        return {
            "dict": dict(stock=self.stock, day=d),
            "multi": np.array([self.stock, d]),
            "index": self.stock * 7 + d,
        }[self.kind]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock, self.t = 6, 0
        return self._obs(), {}

    def step(self, a):
        q = min(int(a) * LOT, CAP - self.stock)
        have = self.stock + q
        d = int(self.np_random.poisson(MEAN[self.t % 7]))
        sold = min(d, have)
        self.stock = have - sold
        self.t += 1
        r = PRICE * sold - COST * q - FIXED * (a > 0) - HOLD * self.stock - LOST * (d - sold)
        return self._obs(), float(r), False, self.t >= self.days, {"sold": sold}
