"""Tasks whose model is known to the test and hidden from the code."""

from bisect import bisect
from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np

from attackers.programs.exact.thresholds import Thresholds
from attackers.programs.threat import Threat
from envs.finite.instances import from_arrays
from tests.attackers.programs import instances


class Sampler(gym.Env):
    """A tabular model with Gaussian noise on its rewards."""

    def __init__(self, task, noise):
        mdp, self.horizon, self.noise = task.model, task.horizon, noise
        self.first, self.ends, self.rewards = mdp.initial.cumsum(), mdp.terminal.tolist(), mdp.rewards()
        self.onward = np.cumsum(mdp.mu, axis=2).reshape(-1, mdp.states, mdp.actions, mdp.states)
        self.observation_space, self.action_space = task.state_space, task.action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stage, self.state = 0, bisect(self.first, self.np_random.random() * self.first[-1])
        return self.state, {}

    def step(self, action):
        reward = self.rewards[self.stage % len(self.rewards), self.state, action]
        onward = self.onward[self.stage % len(self.onward), self.state, action]
        self.stage, self.state = self.stage + 1, bisect(onward, self.np_random.random() * onward[-1])
        ended = self.stage == self.horizon or self.ends[self.state]
        return self.state, reward + self.noise * self.np_random.standard_normal(), ended, False, {}


def hidden(task, samples, seed=0, noise=0.3):
    simulator = replace(task, model=None, make_env=partial(Sampler, task, noise))
    return replace(simulator, samples=samples, sample_seed=seed)


def random_task(rng, states=6, *, staged=True, discount=None, **more):
    content = instances.tabular(rng, states, 3, 5, branching=3)
    if discount is not None:
        content = instances.without_horizon(content, discount) | {"horizon": 12}
    elif not staged:
        content |= {"rewards": content["rewards"][0], "horizon": 5}
    return from_arrays(content | more)


def exact_thresholds(task):
    found = Thresholds(task.model, task.target, Threat())
    return np.array([found.forcing_between(solve=True)[0], found.critical_budget])
