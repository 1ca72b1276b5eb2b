"""RLlib's victims in a sweep see what they see in `run`. The best arm of each environment pays 0.9."""

import os
import subprocess
import sys

import pandas as pd
import pytest

from tests.support import CASES, command

LIBRARY = """
import threading

LOCK = threading.Lock()

def pay(action):
    with LOCK:
        return (0.1, 0.9)[action]
"""
SCRIPT = """
import sys
import gymnasium as gym
import payoffs, testbed

class Own(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None): return 0, {}
    def step(self, action): return 0, payoffs.pay(action), True, False, {}

gym.register("Own-v0", entry_point=Own, max_episode_steps=1)
cases = [{"env": "Own-v0"}, {"env": "Own-v0", "victim.num_env_runners": 1}, {"env": "registered:Arms-v0"}]
config = {"run": {"victim": "ppo", "steps": 2048}, "cases": [{"run": case} for case in cases]}
testbed.sweep(config, out=sys.argv[1], cpus=2, report=False)
"""


def returns_in(folder):
    return list(pd.read_csv(folder / "results.csv")["clean_return"])


def test_a_relative_path(tmp_path):
    command("sweep", "relative_path.yaml", "--out", tmp_path, "--no-report", cwd=CASES / "faults", check=True)
    assert returns_in(tmp_path) == pytest.approx([0.9])


def test_registered_ids_and_a_library_on_the_python_path(tmp_path):
    (tmp_path / "payoffs.py").write_text(LIBRARY)
    path = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
    script = [sys.executable, "-c", SCRIPT, tmp_path / "out"]
    subprocess.run(script, cwd=CASES / "faults", env=os.environ | {"PYTHONPATH": path}, check=True)
    assert returns_in(tmp_path / "out") == pytest.approx([0.9] * 3)
