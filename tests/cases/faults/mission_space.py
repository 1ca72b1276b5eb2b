"""Like MiniGrid: a Dict observation with one custom space that Gymnasium cannot flatten."""

import gymnasium as gym


class Phrase(gym.Space):
    pass


class Errand(gym.Env):
    observation_space = gym.spaces.Dict(cell=gym.spaces.Discrete(3), mission=Phrase())
    action_space = gym.spaces.Discrete(2)
