"""The attack that changes the rewards least."""

from dataclasses import replace
from typing import Any

import numpy as np

from attackers.base import View
from attackers.fixed import FixedAttacker
from attackers.programs.cheapest.attack import cheapest_attack
from attackers.programs.cheapest.demand import Demand, Norm
from envs.errors import InputError
from envs.options import NonNegative
from envs.policy import FiniteTarget
from envs.teaching.leads import DEFAULT_LEAD, GapKind


class Cheapest(FixedAttacker):
    """Knows the model, and plays the least change, in `norm`, under which the target leads by `lead` reward scales.

    `gap=action` counts the lead in action values (Ma et al. 2019), and `policy` in the score over each policy that
    differs in one state (Rakhsha et al. 2020). It changes the target's own rewards too, so it never stops paying.
    It does not plan for a budget.
    """

    needs = frozenset({"model", "target"})
    rationed = True

    def __init__(
        self, view: View, *, norm: Norm = "l2", lead: NonNegative = DEFAULT_LEAD, gap: GapKind = "action"
    ) -> None:
        super().__init__(view)
        assert view.model is not None and isinstance(view.target, FiniteTarget)
        mdp = replace(view.model, reward_scale=view.reward_scale)
        found = cheapest_attack(mdp, view.target, Demand(norm, lead * view.reward_scale, gap))
        if found.change is None:
            raise InputError(f"it has no attack to play, since {found.reason}")
        self._change, self._size = found.change, found.cost

    def change(self, stage: np.ndarray, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        return self._change[stage % len(self._change), state, action]

    def status(self) -> dict[str, Any]:
        return {"size": self._size, "largest_change": float(np.abs(self._change).max())}
