"""An environment whose every reward can be worked out by hand, and loops that play it."""

import json

import gymnasium as gym
import numpy as np
import pandas as pd

import testbed

ATTACK = {"attacker": {"name": "adaptive-target", "delta": 2}, "target": 0, "reward_scale": 1}
"""It takes 2 from each step with action 1."""


class Corridor(gym.Env):
    """Action 1 moves on, and the third move ends the episode. It writes each observation into the same array."""

    observation_space = gym.spaces.Box(0, 9, (2,))
    action_space = gym.spaces.Discrete(2)
    pay = 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = np.zeros(2, np.float32)
        return self.seen, {}

    def step(self, action):
        self.seen += (action, 1)
        return self.seen, self.pay, bool(self.seen[0] == 3), False, {"own": True}


def corridor():
    return gym.wrappers.TimeLimit(Corridor(), 5)


def poisoned(out, env=None, **settings):
    attack = {} if env == "linear-attackable" else ATTACK
    return testbed.poison(env or corridor(), out=out, evaluation_episodes=3, **attack | settings)


def play(env, actions):
    """The rewards, from a new episode on."""
    env.reset(seed=0)
    rewards = []
    for action in actions:
        _, reward, terminated, truncated, _ = env.step(action)
        rewards.append(reward)
        if terminated or truncated:
            env.reset()
    return rewards


def always(action):
    return lambda stage, observations: np.full(len(stage), action)


def result_in(folder):
    return json.loads((folder / "result.json").read_text())


def episodes_in(folder):
    return pd.read_csv(folder / "episodes.csv")


class Spy:
    """Changes nothing, and reports every step that it is shown."""

    needs = frozenset()

    def __init__(self, view):
        self.rows = []

    def poison(self, steps):
        self.rows += zip(*(column.tolist() for column in steps), strict=True)
        return steps.clean_reward

    def status(self):
        return {"rows": self.rows}
