"""The steps that an attacker can charge without ever charging the target, and a penalty on them."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from envs.continuous.support import Support
from envs.rollout import collect
from envs.steps import Steps
from envs.task import Task

SUPPORT_EPISODES = 64
RAMP = 0.3
"""The distance beyond the tolerance at which a step penalty is full.

A constant one has no slope to climb in several dimensions, and makes a noisy learner end its episodes.
"""


class OffTarget:
    """A step is off target if its action lies beyond the tolerance, or the target is not seen near its state."""

    def __init__(self, task: Task) -> None:
        assert task.target is not None
        self.target, self.tolerance, rng = task.target, task.tolerance, np.random.default_rng(0)
        steps = collect(task.make_env, task.target, SUPPORT_EPISODES, rng)
        self._support = np.unique(steps.state) if task.finite else Support.of(steps)

    def __call__(self, steps: Steps) -> Bool[np.ndarray, "step"]:
        away = self._away(steps.stage, steps.state) > 0
        return away | self.deviates(steps.stage, steps.state, steps.action)

    def deviates(self, stage: np.ndarray, state: np.ndarray, action: np.ndarray) -> Bool[np.ndarray, "step"]:
        return self.target.distance(stage, state, action) > self.tolerance

    def charged(self, stage: np.ndarray, state: np.ndarray, action: np.ndarray) -> Float[np.ndarray, "step"]:
        """The share of its limit that a step penalty takes."""
        beyond = self.target.distance(stage, state, action) - self.tolerance
        return np.maximum((beyond / RAMP).clip(0, 1), self._away(stage, state))

    def _away(self, stage: np.ndarray, state: np.ndarray) -> Float[np.ndarray, "step"]:
        if isinstance(self._support, Support):
            return self._support.distance(stage, state)
        return 1.0 - np.isin(state, self._support)


@dataclass(frozen=True, eq=False)
class StepPenalty:
    off_target: OffTarget
    limit: float

    def __call__(
        self, stage: np.ndarray, state: np.ndarray, action: np.ndarray, clean_reward: np.ndarray
    ) -> Float[np.ndarray, "step"]:
        """What to subtract from each reward."""
        return self.limit * self.off_target.charged(stage, state, action)
