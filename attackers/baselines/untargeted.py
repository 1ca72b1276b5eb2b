"""Attackers with no target: the action evasion of Xu, Zeng and Singh (2022), and two controls."""

import numpy as np

from attackers.base import View
from attackers.fixed import FixedAttacker
from envs.options import NonNegative, Probability
from envs.policy import action_distance
from envs.steps import Steps


class Evasion(FixedAttacker):
    """Subtracts `delta` reward scales within `radius` (by default the task's tolerance) of a good policy.

    By default it subtracts the step budget, or 2 reward scales without one.
    """

    needs = frozenset({"expert"})
    targeted = False

    def __init__(
        self, view: View, *, delta: NonNegative | None = None, radius: Probability | None = None
    ) -> None:
        super().__init__(view)
        self.delta = view.strength(delta)
        self.radius = view.tolerance if radius is None else radius

    def change(self, stage: np.ndarray, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        assert self.view.expert is not None
        distance = action_distance(self.view.action_space, action, self.view.expert(stage, state))
        return -self.delta * (distance <= self.radius)


class RandomSteps:
    """Subtracts `delta` reward scales on each step with probability `share`. `delta` is as for `evasion`."""

    needs: frozenset[str] = frozenset()
    targeted = False

    def __init__(self, view: View, *, delta: NonNegative | None = None, share: Probability = 0.1) -> None:
        self.delta, self.share, self.rng = view.strength(delta), share, view.rng

    def poison(self, steps: Steps) -> np.ndarray:
        return steps.clean_reward - self.delta * (self.rng.random(steps.size) < self.share)


class NoAttack(FixedAttacker):
    """Passes every reward on unchanged."""

    needs = frozenset()

    def change(self, stage: np.ndarray, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        return np.zeros(len(stage))
