"""A P table whose done flags are 0 and 1. Six cells; start in cell 4; each step costs 1; cell 5 ends it."""

import gymnasium as gym
import numpy as np


class Walk(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(6), gym.spaces.Discrete(2)

    def __init__(self, bools=False):
        flag = bool if bools else int
        self.initial_state_distrib = np.eye(6)[4]
        moves = {s: (max(s - 1, 0), min(s + 1, 5)) for s in range(6)}
        self.P = {s: {a: [(1.0, n, -1.0, flag(n == 5))] for a, n in enumerate(moves[s])} for s in moves}
