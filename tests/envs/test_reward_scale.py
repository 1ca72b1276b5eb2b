import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import testbed
from envs.reward_scale import scale_of


def bandit(rewards, target=0, **more):
    arrays = {"transitions": np.ones((1, len(rewards), 1)), "rewards": [rewards], "initial": [1]}
    return testbed.from_arrays(arrays | {"target": [target], "horizon": 1} | more)


@pytest.mark.parametrize(
    ("task", "scale"),
    [
        (bandit([2, 5, 1]), 4),
        (bandit([2, 5, -1e6, -2e6]), 3),
        (bandit([2, 5, -1e6], target=2), 1e6 + 5),
        (bandit([5, 5, -1e6]), 5),
        (bandit([0, 0]), 1),
        (bandit([2, 5], reward_scale=10), 10),
    ],
)
def test_the_scale_of_a_model(task, scale):
    assert task.reward_scale == task.model.reward_scale == scale


def test_a_stated_scale_must_be_positive():
    with pytest.raises(testbed.InputError, match="must be positive"):
        bandit([2, 5], reward_scale=0)


def test_the_scale_of_a_simulator():
    assert testbed.from_gymnasium("CartPole-v1").reward_scale == 1
    assert 10 < testbed.from_gymnasium("Pendulum-v1").reward_scale < 16.3
    assert testbed.from_gymnasium("Pendulum-v1", reward_scale=3).reward_scale == 3


@given(st.integers(0, 1000), st.floats(-6, 6), st.floats(-1e3, 1e3))
def test_it_grows_with_the_rewards_and_ignores_a_shift(number, power, shift):
    rewards = np.random.default_rng(number).standard_cauchy(10)
    moved = (rewards + shift) * 10**power
    plain, found = (scale_of(each, np.median(each), ends_early=False) for each in (rewards, moved))
    assert found == pytest.approx(plain * 10**power, rel=1e-9, abs=0)
