"""Targets and features that an earlier release stored are found again, and still mean the same."""

import shutil

import gymnasium as gym
import numpy as np
import pytest

from envs.continuous.recipe import configurable, continuous_task
from envs.task import Goal
from testbed.training import cache
from testbed.training.prepare import complete
from tests.support import ROOT

STORED = ROOT / "tests" / "stored" / "1" / "learned"


class Line(gym.Env):
    """Its arithmetic is exact, so it behaves alike on every platform."""

    observation_space, action_space = gym.spaces.Box(-9, 9, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.state = np.zeros(1, np.float32)
        return self.state, {}

    def step(self, action):
        self.state = self.state + np.float32(action - 0.5)
        return self.state, 1.0 - action, False, False, {}


def moves_right(steps):
    return steps.action


@configurable
def line():
    ppo = {"steps": 4096, "lr": 0.01, "gamma": 0.5, "model_config": {"fcnet_hiddens": [4]}}
    described = {"horizon": 8, "reward_range": (0, 1), "target_reward": moves_right, "defaults": {"ppo": ppo}}
    return continuous_task("line", Line, goal=Goal("moves right", moves_right, 0.9), **described)


def completed():
    return complete(line(dim=3, feature_updates=5), frozenset({"features"}))


def test_format_1_is_found_and_read(tmp_path, monkeypatch):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path))
    task, stage, state = completed(), np.zeros(1, int), np.ones((1, 1))
    assert {path.name for path in tmp_path.iterdir()} == {path.name for path in STORED.iterdir()}
    assert task.target(stage, state).tolist() == [1]
    assert task.features(stage, state, np.array([1]))[0] == pytest.approx([0.3188, -0.6312, 0.7071], abs=1e-4)
