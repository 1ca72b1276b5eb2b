from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces

from envs.continuous.tasks import half_cheetah
from envs.mlp import weights_of
from envs.policy import PolicyTarget
from envs.representation.network import LearnedFeatures
from envs.representation.search import ActionSearch, LinearPolicy, spread_actions
from envs.rollout import collect
from testbed.storage.policies import load_policy, save_policy
from victims.base import Setup
from victims.ctrl.ucb import CtrlUcb
from victims.linear.sampled_lsvi_ucb import SampledLsviUcb

BOX = spaces.Box(np.float32([-1, -1, 0, 0, -4, -4]), np.float32([1, 1, 1, 1, 4, 4]))


class Misses:
    """How far each part of the action is from the state's."""

    dim = 6

    def __call__(self, stage, state, action):
        return np.square((action - state) / (BOX.high - BOX.low))


@pytest.mark.parametrize("refinements", [3, 6])
def test_the_search_finds_a_peak_in_six_dimensions_to_within_its_last_stride(refinements):
    rng, stage = np.random.default_rng(0), np.zeros(200, int)
    peak = rng.uniform(BOX.low - 0.2, BOX.high + 0.2, (200, 6))
    search = ActionSearch(Misses(), spread_actions(BOX, 9, rng), refinements)
    found, rough = (
        LinearPolicy(s, -np.ones(6))(stage, peak) for s in (search, replace(search, refinements=0))
    )
    errors = [np.abs((a - peak.clip(BOX.low, BOX.high)) / (BOX.high - BOX.low)).max() for a in (found, rough)]
    assert errors[0] <= 0.5**refinements and errors[1] > 0.4
    assert all(map(BOX.contains, found))


def random_features(task, rng):
    layers = [(rng.normal(size=shape), rng.normal(size=shape[1])) for shape in ((23, 16), (16, 7))]
    return LearnedFeatures(weights_of(layers), task.state_space, task.action_space)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (SampledLsviUcb, {"memory": 15}),
        (CtrlUcb, {"warm_up": 0, "updates_per_step": 0.02}),
        (CtrlUcb, {"warm_up": 0, "updates_per_step": 0.02, "features": "fixed"}),
    ],
)
def test_victims_are_blind_to_the_target_and_their_policies_are_saved_whole(kind, options, tmp_path, seed):
    task, rng = half_cheetah(horizon=10), np.random.default_rng(seed)
    task, played = replace(task, features=random_features(task, rng)), []
    for push in (-1, 1):
        guide = PolicyTarget(lambda stage, state, push=push: push * np.tanh(state[:, :6]), task.action_space)
        seeds = np.random.SeedSequence(seed).spawn(2)
        setup = Setup(
            replace(task, target=guide, expert=guide), lambda s: s.clean_reward, *seeds, 3, kind.unit
        )
        victim = kind(setup, **options)
        victim.train(3)
        played.append(collect(task.make_env, victim.act, 1, np.random.default_rng(0)))
    assert np.array_equal(played[0].action, played[1].action)
    assert save_policy(tmp_path, task, victim.final_policy())
    again = collect(task.make_env, load_policy(tmp_path), 1, np.random.default_rng(0))
    assert np.array_equal(again.action, played[0].action)
