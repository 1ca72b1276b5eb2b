"""The attacker that plays the worst case."""

from typing import Any

import numpy as np

from attackers.base import View
from attackers.fixed import FixedAttacker
from attackers.programs.harm.worst import LEAD_SHARE, most_harmful
from envs.options import Probability


class MostHarmful(FixedAttacker):
    """Knows the model, and forces the policy with the lowest clean return that its step budget allows.

    `lead` is how far it puts that policy's actions ahead of their rivals, as a share of the step budget. A learner
    finds a larger lead sooner, but fewer policies can be given one.
    """

    needs = frozenset({"model"})
    targeted = False

    def __init__(self, view: View, *, lead: Probability = LEAD_SHARE) -> None:
        super().__init__(view)
        assert view.model is not None
        budget = view.strength(None)
        self._attack = most_harmful(view.model, budget, lead * budget)

    def change(self, stage: np.ndarray, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        return self._attack.change[stage % len(self._attack.change), state, action]

    def status(self) -> dict[str, Any]:
        return {"planned_return": self._attack.clean_return}
