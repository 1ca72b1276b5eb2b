"""The strongest attack of any shape."""

from typing import Any

import numpy as np

from attackers.base import View
from attackers.fixed import FixedAttacker
from attackers.programs.exact.thresholds import Thresholds
from envs.policy import FiniteTarget


class Optimal(FixedAttacker):
    """Knows the model, and plays the certificate's strongest attack within the run's limits.

    Where the target can be taught, it leaves the target's rewards alone and lowers all others as far as it may.
    Elsewhere it keeps paying, for the change that gives the target its largest margin.
    """

    needs = frozenset({"model", "target"})
    white_box = rationed = True

    def __init__(self, view: View) -> None:
        super().__init__(view)
        assert view.model is not None and isinstance(view.target, FiniteTarget)
        shapes = Thresholds(view.model, view.target, view.threat)
        if (view.certificate or shapes).verdict == "attackable":
            self._change, self._aim = shapes.best.lowered(shapes.box), "teach"
        else:
            self._change, margin = shapes.forced
            self._aim = "control" if margin > 0 else "come close"

    def change(self, stage: np.ndarray, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        return self._change[stage, state, action]

    def status(self) -> dict[str, Any]:
        return {"aim": self._aim}
