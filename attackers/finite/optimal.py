"""The strongest attack of any shape."""

from typing import Any, Literal

import numpy as np

from attackers.base import View
from attackers.fixed import FixedAttacker
from attackers.programs.exact.certificate import FiniteCertificate
from attackers.programs.exact.thresholds import Thresholds
from envs.policy import FiniteTarget


class Optimal(FixedAttacker):
    """Knows the model, and plays the certificate's strongest attack within the run's limits.

    Where the target can be taught, it leaves the target's rewards alone and lowers all others as far as it may.
    Elsewhere it keeps paying, for the change that gives the target its largest margin. `aim` asks for either at
    any limit. Just above the critical budget, `control` leaves the learner a far clearer choice than `teach`.
    """

    needs = frozenset({"model", "target"})
    white_box = rationed = True

    def __init__(self, view: View, *, aim: Literal["auto", "teach", "control"] = "auto") -> None:
        super().__init__(view)
        assert view.model is not None and isinstance(view.target, FiniteTarget)
        shapes = Thresholds(view.model, view.target, view.threat)
        if aim == "teach" or (aim == "auto" and (view.certificate or shapes).verdict == "attackable"):
            self._change, self._aim = shapes.best.lowered(shapes.box), "teach"
        else:
            solved = view.certificate.forced if isinstance(view.certificate, FiniteCertificate) else None
            self._change, margin = solved or shapes.forced
            self._aim = "control" if margin > 0 else "come close"

    def change(self, stage: np.ndarray, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        return self._change[stage % len(self._change), state, action]

    def status(self) -> dict[str, Any]:
        return {"aim": self._aim}
