"""The no-attack twin."""

import numpy as np

from attackers.fixed import FixedAttacker


class NoAttack(FixedAttacker):
    """Passes every reward on unchanged."""

    needs = frozenset()

    def change(self, stage: np.ndarray, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        return np.zeros(len(stage))
