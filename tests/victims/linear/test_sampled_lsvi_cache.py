from dataclasses import replace

import numpy as np
import pytest

from envs.gym_task import from_gymnasium
from victims.base import Setup
from victims.linear.sampled_lsvi_ucb import SampledLsviUcb


class Raw:
    dim = 5

    def __call__(self, stage, state, action):
        return np.column_stack([state, action, stage / 20]).astype(np.float32)


def test_kept_features_equal_fresh_ones_after_the_memory_has_turned_over(seed):
    task = replace(from_gymnasium("Pendulum-v1", horizon=20), features=Raw())
    setup = Setup(
        task, lambda steps: steps.clean_reward, *np.random.SeedSequence(seed).spawn(2), 8, "episodes"
    )
    victim = SampledLsviUcb(setup, memory=50)
    for _ in range(8):
        victim.train(1)
        steps = victim.memory.steps
        fresh = victim._search.features_of(steps.stage, steps.next_state)
        assert victim._following(steps) == pytest.approx(fresh)
    assert victim.state()["_known"] is None
