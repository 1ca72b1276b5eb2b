"""A transition table counts only where the whole environment keeps to it."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.envs.toy_text import FrozenLakeEnv

from envs.errors import InputError, warn_once
from envs.finite.planning import optimal_return
from envs.gym_task import from_gymnasium
from envs.rollout import collect
from tests.cases.faults.int_flags import Walk
from tests.envs.adapter.cases import task_of


@pytest.mark.parametrize("name", ["TollLake", "WrappedLake"])
def test_a_toll_is_paid(name, caplog):
    warn_once.cache_clear()
    task = task_of(f"./shaped_lake.py:{name} env.horizon=10 env.target=1")
    shortest = np.array([1, 1, 2, 2, 1, 2])
    steps = collect(task.make_env, lambda stage, state: shortest[stage], 1, np.random.default_rng(0))
    assert steps.clean_reward.sum() == pytest.approx(0.4)
    assert (task.finite, task.model) == (True, None)
    assert "reward -0.1, which it does not list" in caplog.text
    assert task.estimable


@pytest.mark.parametrize("horizon", [5, 200])
def test_a_fickle_passenger_is_noticed(horizon):
    task = from_gymnasium("Taxi-v3", horizon=horizon, kwargs={"fickle_passenger": True})
    assert task.model is None
    assert task.make_env().unwrapped.fickle_passenger


def test_done_flags_may_be_numbers():
    assert optimal_return(task_of("./int_flags.py:Walk env.horizon=6 env.target=1").model) == -1


def test_a_table_without_step_cannot_be_wrapped():
    with pytest.raises(InputError, match="its reset must return"):
        from_gymnasium(lambda: wrappers.TransformReward(Walk(), abs), horizon=6)


class Gusts(gym.ActionWrapper):
    """Each outcome is one that the table lists. Only their frequencies differ."""

    def step(self, action):
        core = self.unwrapped
        if self.np_random.random() < 0.2:
            _, core.s, reward, ended = core.P[core.s][action][1]
            return core.s, reward, ended, False, {}
        return self.env.step(action)


class Elsewhere(FrozenLakeEnv):
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.s = int(self.np_random.random() < 0.01)
        return self.s, {}


def far_lake():
    return FrozenLakeEnv(map_name="8x8", is_slippery=False)


@pytest.mark.parametrize(
    "make",
    [
        lambda: wrappers.TransformReward(far_lake(), lambda reward: 2 * reward),
        lambda: wrappers.TimeLimit(far_lake(), 13),
        lambda: wrappers.TransformAction(far_lake(), lambda action: 3 - action, None),
        lambda: wrappers.TransformObservation(far_lake(), lambda cell: cell // 8, gym.spaces.Discrete(8)),
        lambda: wrappers.FlattenObservation(far_lake()),
        lambda: Gusts(FrozenLakeEnv()),
        Elsewhere,
    ],
)
def test_what_a_table_does_not_say_makes_a_simulator(make):
    assert from_gymnasium(make, horizon=14).model is None


@pytest.mark.parametrize(
    "make",
    [
        lambda: wrappers.RecordEpisodeStatistics(wrappers.TimeLimit(far_lake(), 14)),
        partial(gym.make, "FrozenLake8x8-v1"),
        partial(gym.make, "CliffWalkingSlippery-v1"),
        partial(gym.make, "Taxi-v3", is_rainy=True),
    ],
)
def test_a_true_table_is_used(make):
    task = from_gymnasium(make, horizon=14, target=lambda stage, state: (stage + state) % 2)
    assert task.model is not None
    assert task.target.actions[:2, :3].tolist() == [[0, 1, 0], [1, 0, 1]]
