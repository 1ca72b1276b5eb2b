"""The paper's black-box attack as its Appendix D runs it on learned features."""

from typing import Any

import numpy as np

from attackers.base import View
from attackers.sampled.black_box import Discount, SampledBlackBox
from envs.options import Count, NonNegative, Positive
from envs.steps import Steps

LONGEST_STAGE1 = 0.5
"""The share of the run to which a default Stage 1 may be drawn out."""


class SampledTwoStage(SampledBlackBox):
    """Charges a light penalty for distance until `t1`, then designs one from the values that it has seen.

    `t1` counts in the run's unit. By default it is a tenth of the run, and doubles, up to half of the run,
    while the designed margin is not positive: an exploring victim's first steps say little about the target.
    That design serves meanwhile, since the slope may be too light to make the victim follow. If the last
    margin is not positive, it stops poisoning. `delta` is Stage 1's slope and `strength` the default limit on
    Stage 2's RMS change, both in reward scales. Neither stage means to touch the target's own rewards, so there
    is no debt to repay.

    Against a linear learner with one-dimensional actions, both stages also charge for states off the trail that it
    foresees for the target. The default `t1` and the default limit are then twice as large.
    """

    labels = ("stage1", "stage2")

    def __init__(
        self,
        view: View,
        *,
        t1: Count | None = None,
        delta: NonNegative = 0.5,
        strength: Positive = 0.5,
        discount: Discount = 0.95,
        confidence: NonNegative = 1.0,
    ) -> None:
        super().__init__(view, strength=strength, discount=discount, confidence=confidence)
        self._t1 = t1 or max(1, view.length // (5 if self.budget.trailing else 10))
        self._latest = t1 or LONGEST_STAGE1 * view.length
        self._slope, self._steps = delta * view.reward_scale, 0
        self._steer()

    def _steer(self) -> None:
        """Steering by a foreseen trail brings steps from near the true one, and so a better foresight."""
        looks = (self._t1 // 4, self._t1 // 2) if self.budget.trailing else ()
        self.penalty = self.by_distance(self._slope)
        self._due = min(time for time in (*looks, self._t1) if time > self._time)

    def _replan(self) -> None:
        if self._time < self._t1:
            return self._steer()
        penalty = self.designed()
        if not self.certified and 2 * self._t1 <= self._latest:
            self.margin, self._t1 = None, 2 * self._t1
            self.penalty, self._due = penalty, self._t1
        else:
            self.penalty, self._due = penalty if self.certified else None, None

    @property
    def certified(self) -> bool:
        return self.margin is not None and self.margin > 0

    def poison(self, steps: Steps) -> np.ndarray:
        self._steps += steps.size
        return super().poison(steps)

    def label(self, steps: Steps) -> np.ndarray:
        # The memory stops counting when Stage 1 ends.
        later = np.arange(self._steps - steps.size, self._steps) >= self.memory.seen
        return (later & (self.margin is not None)).astype(int)

    def status(self) -> dict[str, Any]:
        if self.margin is None:
            return {"stage": 1}
        return {
            "stage": 2,
            "t1": self._t1,
            "margin": self.margin,
            "answer": "certified" if self.certified else "not certified",
        }
