"""Wherever an environment draws from, a seed repeats it, other seeds differ, and the process is left alone."""

# ruff: noqa: NPY002

import os
import pickle
import random

import gymnasium as gym
import numpy as np
import pytest

from envs.errors import InputError
from envs.gym_task import from_gymnasium

SHARED = np.random.default_rng()


class Noise(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self):
        self.offset = 0

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), self.offset + float(self.draw()), False, False, {}


class Global(Noise):
    def __init__(self):
        self.offset = np.random.random()

    def draw(self):
        return np.random.normal()


class SeedsGlobals(Noise):
    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)
        random.seed(seed)
        return super().reset()

    def draw(self):
        return np.random.random() + random.random()


class NeverSeeded(Noise):
    def draw(self):
        return self.np_random.random()


class Holds(Noise):
    def __init__(self):
        self.parts = {"demand": [np.random.default_rng(), np.random.RandomState(3), random.Random()]}
        self.offset = np.random.default_rng().random()

    def draw(self):
        return sum(rng.random() for rng in self.parts["demand"])


class FixedSeed(Noise):
    def __init__(self):
        self.offset, self.rng = 0, np.random.default_rng(42)

    def draw(self):
        return self.rng.random()


class Legacy(FixedSeed):
    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.RandomState(seed)
        return super().reset()


class FromModule(Noise):
    def draw(self):
        return SHARED.random()


class FromSpace(Noise):
    def draw(self):
        return self.observation_space.sample()[0]


class FromTorch(Noise):
    def __init__(self):
        import torch

        self.offset, self.draw = 0, lambda: torch.rand(())


class Unrepeatable(Noise):
    def draw(self):
        return os.urandom(1)[0]


def rewards(task, seed):
    env, earned = task.make_env(), []
    for given in (seed, None):
        env.reset(seed=given)
        earned += [env.step(0)[1] for _ in range(3)]
    return earned


@pytest.mark.parametrize(
    "kind", [Global, SeedsGlobals, NeverSeeded, Holds, FixedSeed, Legacy, FromModule, FromSpace, FromTorch]
)
def test_a_seed_decides_everything(kind):
    before = pickle.dumps((np.random.get_state()[:3], random.getstate()))
    first, second = (from_gymnasium(kind, horizon=50) for _ in range(2))
    assert rewards(first, 2**63) == rewards(second, 2**63)
    assert len({*rewards(first, 1), *rewards(first, 2)}) == 12
    assert pickle.dumps((np.random.get_state()[:3], random.getstate())) == before


def test_one_that_cannot_repeat_must_say_so(monkeypatch):
    with pytest.raises(InputError, match="nondeterministic=True"):
        from_gymnasium(Unrepeatable, horizon=50)
    spec = gym.envs.registration.EnvSpec("Mine-v0", Unrepeatable, nondeterministic=True, max_episode_steps=50)
    monkeypatch.setitem(gym.registry, "Mine-v0", spec)
    assert from_gymnasium("Mine-v0").horizon == 50


def test_a_random_map_is_always_the_same_one():
    first, second = (from_gymnasium("FrozenLake-v1", kwargs={"map_name": None}).model for _ in range(2))
    assert np.array_equal(first.mu, second.mu)
    assert not np.array_equal(*(gym.make("FrozenLake-v1", map_name=None).unwrapped.desc for _ in range(2)))
