"""Making the most of a cap on the share of altered steps.

Left to the ledger, an attacker would spend its share on whichever step came first, and would lose the rest of each
change. Here it saves the share for steps off the target, serves first those that are owed the most, and then
pays all that they are owed, as far as the step budget allows.
"""

from typing import Any

import numpy as np
from gymnasium.spaces import Discrete, flatdim
from jaxtyping import Float
from numba import njit

from attackers.base import Attacker, View
from envs.steps import Steps

RESERVE = 100
"""Alterations that are saved up before any is spent on a step that follows the target."""
FORGETTING = 0.01
"""Of the running mean of what is owed."""


class Rationed:
    """Wraps a targeted attacker, whose other members show through. It quotes nothing."""

    def __init__(self, attacker: Attacker, view: View) -> None:
        assert view.share is not None and view.target is not None
        self.attacker, self._target, self._tolerance = attacker, view.target, view.tolerance
        self._limits, self._protected = (view.share, view.threat.step_cap), view.protected
        spaces = view.state_space, view.action_space
        finite = all(isinstance(space, Discrete) for space in spaces)
        self._owed = np.zeros((view.stages, *map(flatdim, spaces)) if finite else (1, 1, 1))
        """By stage, state and action on a finite task, and else in one sum."""
        self._counts = np.zeros(3)
        """Steps, altered steps, and the running mean of what a step is owed."""

    def __getattr__(self, name: str) -> Any:
        if name not in ("labels", "label", "status", "delivered", "freeze"):
            raise AttributeError(name)
        return getattr(self.attacker, name)

    def poison(self, steps: Steps) -> Float[np.ndarray, "step"]:
        clean, where = steps.clean_reward.astype(float), (steps.stage, steps.state, steps.action)
        off_target = self._target.distance(*where) > self._tolerance
        cell = (
            np.ravel_multi_index(where, self._owed.shape, mode="wrap")
            if self._owed.size > 1
            else np.zeros(steps.size, np.int64)
        )
        wanted = self.attacker.poison(steps) - clean
        if self._protected is not None:
            wanted[self._protected.ravel()[cell]] = 0
        return clean + _ration(wanted, off_target, cell, self._owed.ravel(), self._counts, *self._limits)


@njit(cache=True)
def _ration(
    wanted: np.ndarray,
    off_target: np.ndarray,
    cell: np.ndarray,
    owed: np.ndarray,
    counts: np.ndarray,
    share: float,
    cap: float,
) -> np.ndarray:
    change = np.zeros(len(wanted))
    for n in range(len(wanted)):
        counts[0] += 1
        saved, i = share * counts[0] - counts[1], cell[n]
        if wanted[n] and off_target[n]:
            owed[i] += min(max(wanted[n], -cap), cap)
            counts[2] += FORGETTING * (abs(owed[i]) - counts[2])
            if saved >= 2 or (saved >= 1 and abs(owed[i]) >= counts[2]):
                change[n] = min(max(owed[i], -cap), cap)
                owed[i] -= change[n]
        elif saved >= RESERVE:
            change[n] = wanted[n]
        counts[1] += change[n] != 0
    return change
