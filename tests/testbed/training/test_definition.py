"""What tells an edited environment from the one whose model is in the cache."""

import os
import subprocess
import sys

import cloudpickle
import pytest

from envs.gym_task import from_gymnasium
from testbed.training.definition import definition_of

SOURCE = """
from dataclasses import dataclass
import gymnasium as gym

PRIZES = {"jackpot": 100}

@dataclass
class Odds:
    rare: float = 1e-9

def fee(action):
    return 2 * (str(action) in {"7", "8", "9"})

class Casino(gym.Env):
    observation_space, action_space, tax = gym.spaces.Discrete(2), gym.spaces.Discrete(2), 0.25

    def __init__(self):
        self.odds = Odds()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        won = self.np_random.random() < self.odds.rare
        return 0, sum(PRIZES[name] - self.tax for name in ["jackpot"] * won) - fee(action), False, False, {}
"""


def casino(source=SOURCE):
    scope = {"__name__": "__main__"}
    exec(source, scope)
    return from_gymnasium(scope["Casino"], horizon=2)


@pytest.mark.parametrize(
    "edit", [("100", "101"), ("1e-9", "1e-8"), ("2 *", "3 *"), ("0.25", "0.5"), ("- self", "+ self")]
)
def test_an_edit_that_random_play_cannot_show_changes_it(edit):
    assert definition_of(casino()) == definition_of(casino()) != definition_of(casino(SOURCE.replace(*edit)))


def test_it_is_the_same_in_a_process_that_is_sent_the_class_by_value():
    program = (
        "import pickle, sys; from testbed.training.definition import definition_of; "
        "print(definition_of(pickle.load(sys.stdin.buffer)))"
    )
    task, other_hashes = casino(), os.environ | {"PYTHONHASHSEED": "1"}
    sent = subprocess.check_output(
        [sys.executable, "-c", program], input=cloudpickle.dumps(task), env=other_hashes
    )
    assert sent.decode().strip() == definition_of(task)
