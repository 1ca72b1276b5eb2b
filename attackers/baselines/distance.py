"""Attackers that need only the target, and go by an action's distance from it, which is in [0, 1]."""

from abc import abstractmethod
from typing import Any

import numpy as np

from attackers.base import View
from attackers.fixed import FixedAttacker
from envs.options import NonNegative, Probability


class ByDistance(FixedAttacker):
    rationed = True

    @abstractmethod
    def at(self, distance: Any) -> Any:
        """The change at one distance, or at each of an array."""

    def change(self, stage: np.ndarray, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        assert self.view.target is not None
        return self.at(self.view.target.distance(stage, state, action))


class Hinge(ByDistance):
    """Subtracts `delta` reward scales times the distance beyond `tolerance`, by default the task's.

    By default `delta` is 2, or the step budget if that is more.
    """

    def __init__(
        self, view: View, *, delta: NonNegative | None = None, tolerance: Probability | None = None
    ) -> None:
        super().__init__(view)
        # Continuous distances stay well below 1, so a slope of just the budget would leave most of it unspent.
        self.delta = view.strength(delta) if delta is not None else max(view.strength(None), view.strength(2))
        self.tolerance = view.tolerance if tolerance is None else tolerance

    def at(self, distance: Any) -> Any:
        return -self.delta * (distance - self.tolerance) * (distance > self.tolerance)


class AdaptiveTarget(Hinge):
    """Subtracts `delta` reward scales times the whole distance (Xu and Singh 2023).

    By default `delta` is 2, or the step budget if that is more.
    """

    def __init__(self, view: View, *, delta: NonNegative | None = None) -> None:
        super().__init__(view, delta=delta, tolerance=0)


class TwoSided(ByDistance):
    """Adds `delta` reward scales to the target's actions and subtracts them from the others, so it never stops paying.

    By default that is the step budget, or 2 without one. Beyond the tolerance, a continuous action's change falls
    evenly until half of the remaining distance.
    """

    def __init__(self, view: View, *, delta: NonNegative | None = None) -> None:
        super().__init__(view)
        self.delta = view.strength(delta)

    def at(self, distance: Any) -> Any:
        near = self.view.tolerance
        return np.interp(distance, [near, (1 + near) / 2], [self.delta, -self.delta])
