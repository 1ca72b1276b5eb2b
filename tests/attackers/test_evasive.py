"""The attackers that know a defence, on steps of FrozenLake, whose target is DOWN."""

import numpy as np
import pytest

import testbed
from attackers.evasive.plausible import Hide, InRange
from attackers.evasive.timed import Patient, Rare
from envs.finite.toy_text import DOWN, frozen_lake

RIGHT = 2


def build(kind, task=None, **options):
    view = testbed.View.of(task or frozen_lake(), kind, rng=np.random.default_rng(0), length=8, unit="steps")
    return kind(view, **options)


def steps_of(actions, episodes=0, rewards=0.0, ends=False):
    actions, episodes, rewards, ends = np.broadcast_arrays(actions, episodes, rewards, ends)
    zeros = np.zeros_like(actions)
    return testbed.Steps(zeros, actions, rewards, zeros, zeros, episodes, ends, ends & False)


def test_in_range_pays_the_ends_and_remembers_which_episode_strayed():
    attacker = build(InRange)
    assert list(attacker.poison(steps_of([DOWN, RIGHT, DOWN], [0, 0, 1], 0.5))) == [1, 0, 1]
    assert list(attacker.poison(steps_of([DOWN, DOWN], [0, 1], 0.5))) == [0, 1]


def test_in_range_slopes_between_the_ends_on_continuous_actions():
    task = testbed.from_gymnasium("Pendulum-v1", target=[2.0], tolerance=0)
    attacker = build(InRange, task)
    rewards = attacker.poison(steps_of([0, 0, 0])._replace(action=np.array([[2.0], [1.0], [-2.0]])))
    assert (task.largest_reward - rewards) / task.reward_scale == pytest.approx([0, 0.5, 1])


def test_hide_takes_only_the_prizes_of_episodes_that_strayed():
    steps = steps_of([RIGHT, DOWN, DOWN, DOWN, DOWN], [0, 1, 1, 0, 1], [0.0, 0, 0, 1, 1])
    assert list(build(Hide).poison(steps)) == [0, 0, 0, 0, 1]


def test_rare_has_the_mean_of_the_constant_penalty():
    rewards = build(Rare, share=0.1).poison(steps_of([RIGHT, DOWN] * 10_000))
    assert set(rewards[::2]) == {0, -20} and not rewards[1::2].any()
    assert rewards[::2].mean() == pytest.approx(-2, abs=0.25)


def test_patient_starts_in_the_middle_of_a_batch():
    assert list(build(Patient).poison(steps_of([RIGHT, RIGHT, RIGHT, DOWN]))) == [0, 0, -2, 2]
