import numpy as np
import pytest

import testbed
from envs.steps import Steps
from testbed.accounting.judge import has_learned
from victims.rllib.tap import Novelty, Tap

LAKE = {"env": "frozen-lake", "attacker": "none", "placement": "inline", "certify": False}


@pytest.mark.long
def test_ppo_finds_the_large_lakes_goal_with_its_bonus(tmp_path, seed):
    result = testbed.run(victim="ppo", steps=40_000, out=tmp_path, seed=seed, **LAKE)
    assert has_learned(result) and result["cost"] == 0


def test_the_bonus_fades_with_visits_and_passes_no_attacker():
    seen, entered = [], np.array([1, 1, 1, 1, 2])
    steps = Steps(*[entered] * 8)._replace(clean_reward=np.zeros(5))
    tap = Tap(lambda steps: seen.append(steps.clean_reward.copy()) or steps.clean_reward)
    tap.novelty = Novelty(0.1, 3)
    assert tap(steps) == pytest.approx([0.05] * 4 + [0.1])
    assert tap(steps) == pytest.approx(np.array([0.05] * 4 + [0.1]) / np.sqrt(2))
    assert not np.any(seen)


def test_the_bonus_needs_a_finite_task(tmp_path):
    with pytest.raises(testbed.InputError, match="needs a finite task"):
        testbed.run(env="Pendulum-v1", victim={"name": "ppo", "bonus": 1}, attacker="none", out=tmp_path)
