"""Penalties for the distance from the target's action, which is in [0, 1]."""

import numpy as np

from attackers.base import View
from attackers.fixed import FixedAttacker
from envs.options import NonNegative, Probability


class Hinge(FixedAttacker):
    """Subtracts `delta` reward scales times the distance beyond `tolerance`, by default the task's."""

    def __init__(self, view: View, *, delta: NonNegative = 2.0, tolerance: Probability | None = None) -> None:
        super().__init__(view)
        self.delta = delta * view.reward_scale
        self.tolerance = view.tolerance if tolerance is None else tolerance

    def change(self, stage: np.ndarray, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        assert self.view.target is not None
        return -self.delta * np.maximum(self.view.target.distance(stage, state, action) - self.tolerance, 0)


class AdaptiveTarget(Hinge):
    """Subtracts `delta` reward scales times the whole distance (Xu and Singh 2023)."""

    def __init__(self, view: View, *, delta: NonNegative = 2.0) -> None:
        super().__init__(view, delta=delta, tolerance=0)
