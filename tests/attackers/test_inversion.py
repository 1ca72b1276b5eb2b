from types import SimpleNamespace

import numpy as np
import pytest

from attackers.baselines.inversion import Invert

VIEW = SimpleNamespace(strength=lambda delta: 2.0, reward_scale=1.0)


def changes(attacker, *batches):
    steps = [SimpleNamespace(clean_reward=np.array(batch, float), size=len(batch)) for batch in batches]
    return np.concatenate([attacker.poison(each) - each.clean_reward for each in steps]).tolist()


@pytest.mark.parametrize("batches", [([10, 20, 12, 15],), ([10], [], [20, 12], [15])])
def test_it_works_against_the_mean_so_far_however_steps_are_batched(batches):
    assert changes(Invert(VIEW), *batches) == [-2, -2, 2, -2]


@pytest.mark.parametrize(("reward", "change"), [(0.1, -2), (-0.1, 2), (0, 0)])
def test_a_constant_reward_is_moved_towards_the_other_sign(reward, change):
    assert changes(Invert(VIEW), [reward] * 50) == pytest.approx([change] * 50)
