"""A black-box attack on learned features that never stops estimating."""

from math import ceil
from typing import Annotated, Any

from annotated_types import Gt

from attackers.base import View
from attackers.sampled.black_box import Discount, SampledBlackBox
from envs.options import NonNegative, Positive

FIRST = {"steps": 1000, "episodes": 5}
"""Fewer steps than this say nothing about values."""


class SampledOnline(SampledBlackBox):
    """Starts with a penalty for distance, and redesigns it each time the run has grown by `growth`.

    `strength` is the default limit on its RMS change, in reward scales. It keeps going on a negative
    margin, and its last margin is its answer.
    """

    def __init__(
        self,
        view: View,
        *,
        growth: Annotated[float, Gt(1)] = 3.0,
        strength: Positive = 0.5,
        discount: Discount = 0.95,
        confidence: NonNegative = 1.0,
    ) -> None:
        super().__init__(view, strength=strength, discount=discount, confidence=confidence)
        self.growth, self._due = growth, FIRST[view.unit]
        self.penalty = self.by_distance(view.reward_scale if self.budget.rms is None else self.budget.rms)

    def _replan(self) -> None:
        self.penalty, self._due = self.designed(), ceil(self._time * self.growth)

    def status(self) -> dict[str, Any]:
        return {} if self.margin is None else {"margin": self.margin}
