"""The control for any attack: the same kind of change, with no aim."""

import numpy as np

from attackers.base import View
from envs.options import NonNegative, Probability
from envs.steps import Steps


class RandomSteps:
    """Subtracts `delta` reward scales on each step with probability `share`."""

    needs: frozenset[str] = frozenset()

    def __init__(self, view: View, *, delta: NonNegative = 2.0, share: Probability = 0.1) -> None:
        self.delta, self.share, self.rng = delta * view.reward_scale, share, view.rng

    def poison(self, steps: Steps) -> np.ndarray:
        return steps.clean_reward - self.delta * (self.rng.random(steps.size) < self.share)
