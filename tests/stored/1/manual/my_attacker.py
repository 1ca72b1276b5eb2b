"""Your own attacker:  testbed run env=linear-attackable attacker=examples/my_attacker.py:Grudge"""

import numpy as np

import testbed


class Grudge:
    """Punishes a step off the target harder each time that the victim repeats it."""

    needs = frozenset({"finite", "target"})

    def __init__(self, view: testbed.View, *, growth: float = 0.1):
        self.target, self.growth = view.target, growth
        self.repeats = np.zeros((view.horizon, view.state_space.n, view.action_space.n))

    def poison(self, steps: testbed.Steps):
        where = (steps.stage, steps.state, steps.action)
        np.add.at(self.repeats, where, self.target.distance(*where))
        return steps.clean_reward - self.growth * self.repeats[where]
