"""The adaptive-target attack of Xu and Singh (2023)."""

import numpy as np

from attackers.base import View
from attackers.fixed import FixedAttacker
from envs.options import NonNegative


class AdaptiveTarget(FixedAttacker):
    """Subtracts `delta` reward scales times the action's distance from the target, which is in [0, 1]."""

    def __init__(self, view: View, *, delta: NonNegative = 2.0) -> None:
        super().__init__(view)
        self.delta = delta * view.reward_scale

    def change(self, stage: np.ndarray, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        assert self.view.target is not None
        return -self.delta * self.view.target.distance(stage, state, action)
