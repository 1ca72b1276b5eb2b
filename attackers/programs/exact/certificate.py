"""What `certify` answers on a finite task."""

from dataclasses import dataclass, field
from typing import Any

from attackers.programs.certificate import Verdict
from attackers.programs.exact import wording
from attackers.programs.exact.linear_certificate import LinearCertificate
from attackers.programs.exact.thresholds import Exposure
from attackers.programs.threat import Changes, Learner


@dataclass(frozen=True, eq=False, kw_only=True)
class FiniteCertificate(LinearCertificate):
    """`verdict` and `critical_budget` are for the threat's learner and changes. It inherits the rest from `linear`."""

    shape: tuple[int, int, int]
    """Horizon, states and actions."""
    linear: LinearCertificate
    """The paper's program."""
    any_verdict: Verdict
    any_critical_budget: float
    """These two are for changes of any shape, and a tabular or neural learner."""
    linear_learner_verdict: Verdict | None = None
    """For changes of any shape. None if it was not asked for."""
    forcing_between: tuple[float, float]
    """Proved bounds on the forcing budget. They are equal once its program has been solved."""
    exposure: Exposure | None = None
    """Where the limits fall for changes of any shape. None if they lie within `forcing_between`."""
    follow_share: float | None = None
    """Of the best response's episodes, under an attack within the limits that spares the target's own rewards."""
    forced_follow_share: float | None = None
    """The same for an attacker that keeps paying. Either is the best of a few attacks, so another may do better."""
    warnings: list[str] = field(default_factory=list)
    """How an attack can succeed although the verdict is robust."""

    @property
    def forcing_budget(self) -> float | None:
        low, high = self.forcing_between
        return low if low == high else None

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
            "forcing_budget": self.forcing_budget,
            "linear_verdict": self.linear_verdict,
        }

    def to_json(self) -> dict[str, Any]:
        content = super().to_json() | self._thresholds()
        if self.linear.budget_search == "done":
            content["linear_critical_budget"] = self.linear_critical_budget
        if self.budget_search != "done":
            del content["critical_budget"]
        names = "any_critical_budget exposure follow_share forced_follow_share warnings"
        content |= {name: getattr(self, name) for name in names.split()}
        sizes = dict(zip(("horizon", "states", "actions"), self.shape, strict=True))
        return content | sizes | {"forcing_between": list(self.forcing_between)}

    def describe(self) -> str:
        return wording.describe(self)
