"""A defence of your own: testbed run env=linear-attackable attacker=rare defence=examples/my_defence.py:Ratchet"""

import numpy as np

import testbed


class Ratchet:
    """Believes no reward below the lowest that it has had verified, and spends its checks on those that are."""

    def __init__(self, view: testbed.DefenceView, *, slack: float = 0.5) -> None:
        self.slack, self.lowest = slack * view.reward_scale, view.reward_range[1]

    def verify(self, steps: testbed.Delivered, credit: int) -> np.ndarray:
        return steps.reward < self.lowest

    def filter(self, steps: testbed.Delivered) -> testbed.Filtered:
        self.lowest = np.fmin.reduce(steps.verified, initial=self.lowest)
        too_low = steps.reward < self.lowest - self.slack
        lied = np.abs(steps.verified - steps.reward) > 0  # False where there was no check.
        return testbed.Filtered(np.where(too_low, self.lowest, steps.reward), too_low, alarm=lied.any())
