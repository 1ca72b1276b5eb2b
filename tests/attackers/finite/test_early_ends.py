"""Where episodes can end early, adding to every reward would change what is best."""

import numpy as np

from attackers.base import View
from attackers.finite.two_stage import TwoStage
from envs.actions import RandomPolicy
from envs.adversarial.files import from_arrays
from envs.rollout import collect
from tests.envs.adapter.cases import task_of

SCHEDULE = {
    "transitions": [[[1, 0], [0, 1]], [[0, 1], [0, 1]]],
    "losses": [[0.5, 0.2], [1, 1]],
    "initial": [1, 0],
    "target": [1, 1],
    "horizon": 3,
}


def is_shifted(task):
    rng = np.random.default_rng(0)
    steps = collect(task.make_env, RandomPolicy(task.action_space, rng), 1, rng)
    view = View.of(task, TwoStage, rng=rng, length=10_000, unit="episodes")
    return not np.array_equal(*(TwoStage(view, shift=shift).poison(steps) for shift in (0, 0.5)))


def test_two_stage_does_not_shift_a_schedule_with_terminal_states():
    assert is_shifted(from_arrays(SCHEDULE))
    assert not is_shifted(from_arrays(SCHEDULE | {"terminal": [0, 1]}))


def test_nor_a_simulator_whose_terminal_states_are_unknown():
    assert not is_shifted(task_of("./shaped_lake.py:TollLake env.horizon=4 env.target=1"))
