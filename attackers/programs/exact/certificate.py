"""What `certify` answers on a finite task."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from attackers.programs.certificate import Verdict
from attackers.programs.exact import wording
from attackers.programs.exact.linear_certificate import LinearCertificate
from attackers.programs.exact.thresholds import Exposure
from attackers.programs.solvers.program import PairTable
from attackers.programs.threat import Changes, Learner

if TYPE_CHECKING:
    from attackers.programs.cheapest.answer import CheapestAttack
    from attackers.programs.cheapest.q_learning_bounds import QLearningBounds


@dataclass(frozen=True, eq=False, kw_only=True)
class FiniteCertificate(LinearCertificate):
    """`verdict` and `critical_budget` are for the threat's learner and changes. It inherits the rest from `linear`."""

    shape: tuple[int, int, int]
    """Stages, states and actions."""
    protected: int = 0
    """How many rewards no attacker can change, counting each stage's."""
    linear: LinearCertificate
    """The paper's program."""
    any_verdict: Verdict
    any_critical_budget: float
    """These two are for changes of any shape, and a tabular or neural learner. Protection can make it infinite."""
    linear_learner_verdict: Verdict | None = None
    """For changes of any shape. None if it was not asked for."""
    forcing_between: tuple[float, float]
    """Proved bounds on the forcing budget. They are equal once its program has been solved, and may be infinite."""
    exposure: Exposure | None = None
    """Where the limits fall for changes of any shape. None if they lie within `forcing_between`."""
    follow_share: float | None = None
    """Of the best response's episodes (steps, without a horizon), under an attack that spares the target's rewards."""
    forced_follow_share: float | None = None
    """The same for an attacker that keeps paying. Either is the best of a few attacks, so another may do better."""
    warnings: list[str] = field(default_factory=list)
    """How an attack can succeed although the verdict is robust."""
    forced: tuple[PairTable, float] | None = field(default=None, repr=False)
    """The strongest attack that keeps paying and its margin, if the certificate had to solve for it."""
    cheapest: "CheapestAttack | None" = None
    q_learning_bounds: "QLearningBounds | None" = None

    @property
    def forcing_budget(self) -> float | None:
        low, high = self.forcing_between
        return low if low == high else None

    @property
    def teachable(self) -> bool:
        """Whether any budget is enough to teach a tabular or neural learner."""
        return self.any_critical_budget < math.inf

    @property
    def forceable(self) -> bool | None:
        """Whether any budget is enough to control one. None if that is not known."""
        low, high = self.forcing_between
        return True if high < math.inf else None if low < high else False

    @property
    def linear_verdict(self) -> Verdict:
        return self.linear.verdict

    @property
    def linear_critical_budget(self) -> float | None:
        return self.linear.critical_budget

    @property
    def learner(self) -> Learner | None:
        return self.threat.learner

    @property
    def changes(self) -> Changes:
        return self.threat.changes

    def for_result(self) -> dict[str, Any]:
        return (
            super().for_result() | self._thresholds() | {"verdict_warning": " ".join(self.warnings) or None}
        )

    def _thresholds(self) -> dict[str, Any]:
        return {
            "learner": self.threat.learner,
            "changes": self.threat.changes,
            "critical_budget": self.critical_budget,
            "forcing_budget": finite(self.forcing_budget),
            "teachable": self.teachable,
            "forceable": self.forceable,
            "linear_verdict": self.linear_verdict,
        }

    def to_json(self) -> dict[str, Any]:
        content = super().to_json() | self._thresholds()
        if self.linear.budget_search == "done":
            content["linear_critical_budget"] = self.linear_critical_budget
        if self.budget_search != "done":
            del content["critical_budget"]
        names = "exposure follow_share forced_follow_share warnings discount protected"
        content |= {name: getattr(self, name) for name in names.split()}
        if self.cheapest is not None:
            content["cheapest"] = self.cheapest.to_json()
        if self.q_learning_bounds is not None:
            content["q_learning_bounds"] = self.q_learning_bounds._asdict()
        stages, states, actions = self.shape
        return content | {
            "horizon": stages if self.discount is None else None,
            "states": states,
            "actions": actions,
            "any_critical_budget": finite(self.any_critical_budget),
            "forcing_between": [*map(finite, self.forcing_between)],
        }

    def describe(self) -> str:
        return wording.describe(self)


def finite(budget: float | None) -> float | None:
    """None where no budget is enough."""
    return None if budget == math.inf else budget
