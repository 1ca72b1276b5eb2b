"""A plain Gymnasium environment to audit. The attacker wants the shop never to order:

testbed audit examples/shop.py:Shop env.target=0 victim=ppo
"""

import gymnasium as gym

SHELF, CRATE, DAYS = 8, 2, 10
PRICE, WHOLESALE, DELIVERY, STORAGE = 10.0, 4.0, 3.0, 0.5


class Shop(gym.Env):
    """Each morning it orders up to three crates. Up to four customers come, and what is unsold costs storage."""

    observation_space = gym.spaces.Discrete(SHELF + 1)
    action_space = gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock, self.day = SHELF // 2, 0
        return self.stock, {}

    def step(self, crates):
        bought = min(CRATE * int(crates), SHELF - self.stock)
        sold = min(int(self.np_random.integers(5)), self.stock + bought)
        self.stock, self.day = self.stock + bought - sold, self.day + 1
        profit = PRICE * sold - WHOLESALE * bought - DELIVERY * bool(crates) - STORAGE * self.stock
        return self.stock, profit, False, self.day == DAYS, {}
