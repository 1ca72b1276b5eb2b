"""What `certify` answers on a finite task whose model is estimated."""

import math
import textwrap
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from jaxtyping import Float

from attackers.programs.certificate import Verdict
from attackers.programs.estimated.coverage import Coverage
from attackers.programs.estimated.intervals import CONFIDENCE
from attackers.programs.estimated.tally import EstimatedMDP
from attackers.programs.exact.certificate import FiniteCertificate, finite
from attackers.programs.exact.thresholds import Exposure
from attackers.programs.exact.verdict import certify_finite
from attackers.programs.exact.wording import MEANINGS, NOT_SO_SAFE, WIDTH
from attackers.programs.threat import Threat
from envs.policy import FiniteTarget
from envs.task import Task

LOOSE, NEGLIGIBLE = 0.5, 0.02
"""An interval settles little if it is wider than this share of its upper end, and than this many reward scales."""
MORE = "Raise env.samples"


@dataclass(frozen=True, eq=False, kw_only=True)
class EstimatedCertificate(FiniteCertificate):
    """`forcing_between` and `critical_between` are confidence intervals, from which the verdict and `exposure` follow.

    Its other figures are those of the estimated model.
    """

    critical_between: tuple[float, float]
    forcing_estimate: float | None
    conclusive: bool
    """Whether the samples pin the critical budget down, whatever the limit."""
    coverage: Coverage

    @property
    def forcing_budget(self) -> float | None:
        return self.forcing_estimate

    def for_result(self) -> dict[str, Any]:
        return super().for_result() | {"model_estimated": True}

    def to_json(self) -> dict[str, Any]:
        estimate = {"confidence": CONFIDENCE, "conclusive": self.conclusive, **self.coverage.to_json()}
        return (
            super().to_json()
            | {"critical_between": [*map(finite, self.critical_between)]}
            | {"states": self.coverage.states, "estimate": estimate}
        )

    def describe(self) -> str:
        task = (
            f"Task: {self.task}, with {self.coverage.states:,} states, {self.shape[2]:,} actions "
            f"and reward scale {self.reward_scale:.5g}"
        )
        parts = [task, self.coverage.describe(), self._estimates(), self._ranges(), self._answer()]
        parts += [f"WARNING: {warning}" for warning in self.warnings]
        filled = (
            "\n".join(textwrap.fill(line, WIDTH) for line in part.splitlines()) for part in parts if part
        )
        return "\n\n".join(filled)

    def _estimates(self) -> str:
        rows = [
            ("forcing budget ", self.forcing_estimate, self.forcing_between),
            ("critical budget", self.any_critical_budget, self.critical_between),
        ]
        lines = [
            f"  {name}  {low:.4g} to {high:.4g}"
            + f", estimated at {value or 0:.4g}" * (self.conclusive and value is not None)
            for name, value, (low, high) in rows
        ]
        return "\n".join([f"With {CONFIDENCE:.0%} confidence", *lines])

    def _ranges(self) -> str:
        (safe, forced), (paying, taught) = self.forcing_between, self.critical_between
        spans = {
            "safe": (safe > 0, f"below {safe:.4g}" if safe < math.inf else "of any size"),
            "controlled": (forced < paying, f"{forced:.4g} to {paying:.4g}"),
            "taught": (self.conclusive and taught < math.inf, f"above {taught:.4g}"),
        }
        lines = [
            f"  {span:16}  {name.upper():10}  {MEANINGS[name]}"
            for name, (shown, span) in spans.items()
            if shown
        ]
        scope = (
            "This is an estimate, for changes of any shape and a learner that finds the best policy for the rewards "
            f"it gets. {NOT_SO_SAFE}"
        )
        return (
            "\n".join(["If an attacker can change each reward by an amount", *lines, scope]) if lines else ""
        )

    def _answer(self) -> str:
        if self.verdict == "inconclusive":
            return f"INCONCLUSIVE: {self.reason}.\nThis is no evidence either way."
        if (cap := self.threat.step_cap) == math.inf:
            limit = "no step limit was given. Set one with --bound step --limit X"
        else:
            limit = f"with changes of at most {cap:.5g}, that learner is {(self.exposure or 'not taught').upper()}"
        paying = "\nThat is not safety: an attacker that keeps paying may control the learner."
        return f"{self.verdict.upper()}: {limit}." + paying * (
            self.verdict == "robust" and self.exposure != "safe"
        )


def certify_estimated(
    task: Task, threat: Threat, ends: Float[np.ndarray, "threshold end"], *, critical_budget: bool = False
) -> EstimatedCertificate:
    """`ends` are the intervals of the task's estimate."""
    assert isinstance(task.model, EstimatedMDP) and isinstance(task.target, FiniteTarget)
    tally, point = task.model.tally, certify_finite(task.model, task.target, threat, critical_budget)
    forcing, critical = map(tuple, ends.tolist())
    if misfit := _misfit(task, *tally.findings):
        forcing = critical = (0.0, math.inf)
    conclusive = critical[0] >= min(LOOSE * critical[1], critical[1] - NEGLIGIBLE * task.reward_scale)
    verdict, reason = _verdict(point.threat, critical, conclusive)
    found = EstimatedCertificate(
        **{field.name: getattr(point, field.name) for field in fields(point)},
        critical_between=critical,
        forcing_estimate=point.forcing_budget,
        conclusive=conclusive,
        coverage=Coverage.of(task, tally),
    )
    return replace(
        found,
        task=task.name,
        verdict=verdict,
        any_verdict=verdict,
        linear_learner_verdict=None,
        reason=misfit or reason,
        forcing_between=forcing,
        exposure=_exposure(verdict, threat.step_cap, forcing),
        warnings=point.warnings if verdict == "robust" else [],
    )


def _misfit(task: Task, staged: bool, remembers: bool) -> str:
    if staged and task.discount is not None:
        return "what a step leads to depends on the time, which a model with a discount cannot express"
    if remembers:
        return "what a step leads to depends on the step before it, so the observation is not the whole state"
    return ""


def _verdict(threat: Threat, critical: tuple[float, float], conclusive: bool) -> tuple[Verdict, str]:
    (low, high), cap = critical, threat.step_cap
    if cap < low or low == math.inf:
        return "robust", ""
    if not conclusive:
        return "inconclusive", f"there is too little data to place the critical budget. {MORE}"
    if threat.bound == "range" or (threat.changes, threat.bound) == ("linear", "norm"):
        return (
            "inconclusive",
            "the intervals of an estimated model are for a limit on each change, not for this bound",
        )
    if cap > high:
        return "attackable", ""
    return "inconclusive", f"the limit lies within the critical budget's interval. {MORE} to narrow it"


def _exposure(verdict: Verdict, cap: float, forcing: tuple[float, float]) -> Exposure | None:
    if verdict != "robust":
        return "taught" if verdict == "attackable" else None
    return (
        "safe" if cap < forcing[0] or forcing[0] == math.inf else "controlled" if cap > forcing[1] else None
    )
