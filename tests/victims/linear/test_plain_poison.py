import numpy as np

from envs.finite.generators import linear_attackable
from victims.base import Setup
from victims.linear.lsvi_ucb import LsviUcb


def test_any_callable_serves_as_poison(seed):
    task = linear_attackable(states=4, actions=3, dim=4, horizon=3)
    stage, state = np.indices((3, 4)).reshape(2, -1)

    def policy(poison):
        victim = LsviUcb(Setup(task, poison, *np.random.SeedSequence(seed).spawn(2), 300, "episodes"))
        victim.train(300)
        return victim.act(stage, state)

    assert not np.array_equal(
        policy(lambda steps: steps.clean_reward), policy(lambda steps: -steps.clean_reward)
    )
