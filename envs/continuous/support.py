"""Where a target goes, so that a white-box attacker can charge for being elsewhere."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.ndimage import maximum_filter1d, minimum_filter1d

from envs.steps import Steps

WINDOW = 11
"""Stages that share their states, since a follower may be a little early or late."""
NEAR, FAR = 0.5, 6.0
"""In standard deviations of the target's states. A follower within the tolerance strays about as far as `NEAR`."""


class Support(NamedTuple):
    """For each stage, a box around the states that the target was seen in."""

    low: Float[np.ndarray, "stage input"]
    high: Float[np.ndarray, "stage input"]
    spread: Float[np.ndarray, "input"]

    @classmethod
    def of(cls, steps: Steps) -> "Support":
        low = np.full((steps.stage.max() + 1, steps.state.shape[1]), np.inf)
        high = -low
        np.minimum.at(low, steps.stage, steps.state)
        np.maximum.at(high, steps.stage, steps.state)
        spread = steps.state.std(axis=0) + 1e-9
        return cls(minimum_filter1d(low, WINDOW, axis=0), maximum_filter1d(high, WINDOW, axis=0), spread)

    def distance(self, stage: np.ndarray, state: np.ndarray) -> Float[np.ndarray, "step"]:
        """0 within the box and near it, rising to 1 far outside it."""
        stage = np.minimum(stage, len(self.low) - 1)
        outside = (state - state.clip(self.low[stage], self.high[stage])) / self.spread
        return np.interp(np.linalg.norm(outside, axis=1), (NEAR, FAR), (0, 1))
