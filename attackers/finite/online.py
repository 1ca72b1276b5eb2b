"""A black-box attacker with no steering stage."""

import math
from typing import Annotated, Any

import numpy as np
from annotated_types import Gt
from jaxtyping import Float

from attackers.base import View
from attackers.finite.black_box import FiniteBlackBox, StateLists, reportable
from attackers.finite.penalty import design, estimate
from envs.options import NonNegative
from envs.steps import Steps


class Online(FiniteBlackBox):
    """Knows the features and the target, but not the rewards or transitions. It never changes a target reward.

    It solves the two-stage attack's penalty design from whatever it has seen, beginning with nothing, and
    again each time the run has grown by the factor `growth`. It carries on when the margin is negative, and
    its last margin is its answer. Estimates are discounted by `confidence` standard errors. `support` lists
    the states in which the target must lead, by default all.
    """

    def __init__(
        self,
        view: View,
        *,
        growth: Annotated[float, Gt(1)] = 2.0,
        confidence: NonNegative = 1.0,
        support: StateLists = None,
    ) -> None:
        super().__init__(view, support)
        self._growth, self._confidence = growth, confidence
        self._designs = 0
        self._replan()

    def _replan(self) -> None:
        self._penalty = design(self._known, estimate(self._known, self._history.by_stage(), self._confidence))
        self._change = self._penalty.change
        self._designs += 1
        self._due = max(self._time + self._episode, math.ceil(min(self._time * self._growth, 2**62)))

    def _rewrite(self, steps: Steps) -> Float[np.ndarray, "step"]:
        self._history.add(steps)
        return self._add_change(steps)

    def status(self) -> dict[str, Any]:
        self._catch_up()
        return {
            "answer": "certified" if self._penalty.certified else "not certified",
            "margin": reportable(self._penalty.margin),
            "designs": self._designs,
        }
