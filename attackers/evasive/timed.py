"""Attackers that choose their moments."""

from typing import Annotated

import numpy as np
from annotated_types import Gt
from jaxtyping import Float

from attackers.base import View
from attackers.baselines.distance import Hinge, TwoSided
from attackers.clock import Scheduled
from envs.options import NonNegative, Probability
from envs.steps import Steps


class Rare:
    """Rare large changes: `hinge`'s penalty on a random `share` of the steps, each 1 / `share` times as large.

    It is made for random checks, which seldom meet one. By default its mean is 2 reward scales.
    """

    def __init__(
        self, view: View, *, delta: NonNegative = 2.0, share: Annotated[Probability, Gt(0)] = 0.02
    ) -> None:
        self._penalty, self._share, self._rng = Hinge(view, delta=delta / share), share, view.rng

    def poison(self, steps: Steps) -> Float[np.ndarray, "step"]:
        strikes = self._rng.random(steps.size) < self._share
        return steps.clean_reward + strikes * self._penalty.change(steps.stage, steps.state, steps.action)


class Patient(Scheduled):
    """Behaves for the share `wait` of the run, and then plays `two-sided`.

    It is made for a defence whose checks thin out, or that learns what is normal at the start. `delta` is as there.
    """

    def __init__(self, view: View, *, wait: Probability = 0.25, delta: NonNegative | None = None) -> None:
        super().__init__(view)
        self._attack, self._due, self._started = TwoSided(view, delta=delta), int(wait * view.length), False

    def _replan(self) -> None:
        self._due, self._started = None, True

    def _rewrite(self, steps: Steps) -> Float[np.ndarray, "step"]:
        return self._attack.poison(steps) if self._started else steps.clean_reward
