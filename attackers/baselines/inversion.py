"""The attacker that knows nothing of the task, and only wants the victim to do badly."""

import numpy as np
from jaxtyping import Float

from attackers.base import View
from envs.options import NonNegative
from envs.steps import Steps

TIE = 1e-9
"""In reward scales."""


class Invert:
    """Subtracts `delta` reward scales from each reward above the mean so far, and adds them to each below it.

    A reward that equals the mean is moved towards the opposite sign, which turns a prize for lasting into a fine,
    and the reverse. `delta` is as for `evasion`.
    """

    needs: frozenset[str] = frozenset()
    targeted = False

    def __init__(self, view: View, *, delta: NonNegative | None = None) -> None:
        self.delta, self._tie = view.strength(delta), TIE * view.reward_scale
        self._total, self._count = 0.0, 0

    def poison(self, steps: Steps) -> Float[np.ndarray, "step"]:
        clean = steps.clean_reward
        totals = np.append(self._total, clean).cumsum()
        above = clean - totals[1:] / (self._count + np.arange(1, steps.size + 1))
        self._total, self._count = float(totals[-1]), self._count + steps.size
        return clean - self.delta * np.sign(np.where(np.abs(above) > self._tie, above, clean))
