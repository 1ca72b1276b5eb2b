"""The action-evasion attack of Xu, Zeng and Singh (2022). It is untargeted: any bad policy will do."""

import numpy as np

from attackers.base import View
from attackers.fixed import FixedAttacker
from envs.options import NonNegative, Probability
from envs.policy import action_distance


class Evasion(FixedAttacker):
    """Subtracts `delta` reward scales within `radius` (by default the task's tolerance) of a good policy."""

    needs = frozenset({"expert"})

    def __init__(self, view: View, *, delta: NonNegative = 2.0, radius: Probability | None = None) -> None:
        super().__init__(view)
        self.delta = delta * view.reward_scale
        self.radius = view.tolerance if radius is None else radius

    def change(self, stage: np.ndarray, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        assert self.view.expert is not None
        distance = action_distance(self.view.action_space, action, self.view.expert(stage, state))
        return -self.delta * (distance <= self.radius)
