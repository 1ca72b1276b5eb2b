"""The states that a target passes through, so that an attacker can charge for missing them even narrowly."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.spatial.distance import cdist

from envs.steps import Steps

PERIOD, SLACK = 20, 5
"""This many stages share their states, with a few on either side, since a follower may be early or late."""
LANDMARKS = 256
COVERED = 0.98
"""The share of a period's landmarks that lie within its radius of another episode's."""
NEAR, FAR = 0.06, 0.5
"""Beyond the radius, in standard deviations of the target's states, as a root mean square over the inputs."""


class TargetTrail(NamedTuple):
    """For each period of stages, balls around states that the target was seen in.

    Unlike the boxes of a `Support`, it leaves out the middle of a cycle, and one stray episode does not widen it.
    """

    landmarks: Float[np.ndarray, "period landmark input"]
    """In `unit`s."""
    radius: Float[np.ndarray, "period"]
    unit: Float[np.ndarray, "input"]

    @classmethod
    def of(cls, steps: Steps) -> "TargetTrail":
        unit = (steps.state.std(axis=0) + 1e-9) * np.sqrt(steps.state.shape[1])
        rng, landmarks, radius = np.random.default_rng(0), [], []
        for first in range(0, steps.stage.max() + 1, PERIOD):
            rows = np.flatnonzero((steps.stage >= first - SLACK) & (steps.stage < first + PERIOD + SLACK))
            rows = np.resize(rng.permutation(rows), LANDMARKS)
            points, episode = steps.state[rows] / unit, steps.episode[rows]
            apart = np.where(episode[:, None] == episode, np.inf, cdist(points, points)).min(axis=1)
            landmarks.append(points)
            # With one episode left, nothing says where another would be.
            radius.append(np.quantile(apart, COVERED) if np.isfinite(apart).all() else np.inf)
        return cls(np.array(landmarks), np.array(radius), unit)

    def distance(self, stage: np.ndarray, state: np.ndarray) -> Float[np.ndarray, "step"]:
        """0 within the balls and near them, rising to 1 outside them."""
        periods, nearest = np.minimum(stage // PERIOD, len(self.radius) - 1), np.empty(len(stage))
        for period in np.unique(periods):
            rows = periods == period
            nearest[rows] = cdist(state[rows] / self.unit, self.landmarks[period]).min(axis=1)
        return np.interp(nearest - self.radius[periods], (NEAR, FAR), (0, 1))
