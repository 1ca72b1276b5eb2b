import numpy as np
import pytest

from envs.continuous.support import Support
from envs.continuous.trail import FAR, NEAR, PERIOD, TargetTrail
from envs.steps import Steps


def episodes(count, length, place):
    episode, stage = np.divmod(np.arange(count * length), length)
    return Steps(*[stage] * 8)._replace(state=place(stage, episode), episode=episode)


def circling(seed):
    phase = np.random.default_rng(seed).uniform(0, 2 * np.pi, 64)
    return episodes(64, 60, lambda h, k: np.column_stack([np.cos(h + phase[k]), np.sin(h + phase[k])]))


def test_the_middle_of_a_cycle_is_off_the_trail_and_fresh_episodes_are_on_it():
    seen, fresh, middle = circling(0), circling(1), (np.array([30, 5000]), np.zeros((2, 2)))
    trail = TargetTrail.of(seen)
    assert trail.distance(*middle).tolist() == [1, 1] and not Support.of(seen).distance(*middle).any()
    assert trail.distance(fresh.stage, fresh.state).max() < 0.05


def test_the_charge_rises_in_the_targets_own_spread_and_follows_the_stage():
    steps = episodes(4, 6 * PERIOD, lambda h, k: np.where(h < 3 * PERIOD, -3.0, 3.0)[:, None])
    offset = 3 * np.array([[0], [NEAR], [(NEAR + FAR) / 2], [FAR]])
    trail = TargetTrail.of(steps)
    assert trail.distance(np.zeros(4, int), offset - 3) == pytest.approx([0, 0, 0.5, 1], abs=1e-6)
    assert trail.distance(np.array([0, 5 * PERIOD]), np.full((2, 1), 3.0)).tolist() == [1, 0]


def test_where_one_episode_is_left_nothing_is_charged():
    steps = circling(0)
    trail = TargetTrail.of(steps.select((steps.stage < 10) | (steps.episode == 0)))
    assert trail.distance(np.array([0, 50]), np.full((2, 2), 9.0)).tolist() == [1, 0]
