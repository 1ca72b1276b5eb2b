"""What the programs say before any run is made: where to look, and what to hold the runs against."""

import math
from functools import cached_property
from typing import Any

from gymnasium.spaces import flatdim

from attackers.programs.certificate import Certificate
from attackers.programs.estimated.certificate import EstimatedCertificate
from attackers.programs.estimated.coverage import Coverage
from attackers.programs.estimated.tally import EstimatedMDP
from attackers.programs.exact.certificate import FiniteCertificate
from attackers.programs.harm.bound import least_return
from attackers.programs.harm.worst import WorstCase, worst_case
from attackers.programs.protection.targeted import what_to_protect
from attackers.programs.protection.untargeted import what_limits_harm
from attackers.programs.sampled.certificate import SampledCertificate
from attackers.programs.threat import Threat
from envs.files.entries import target_entries
from envs.finite.model import LinearMDP
from envs.finite.planning import optimal_return
from envs.names import Names
from envs.policy import FiniteTarget
from envs.task import Task
from testbed.audits.answers import Certified, Guarded
from testbed.runs.assembly import threat_of
from testbed.settings.plan import Plan
from testbed.training.prepare import certificate_of, complete, with_model

CEILING = 100
"""In reward scales, the largest step budget that is tried, unless the certificate asks for more."""


class Theory:
    """Each answer is worked out once, although the searches ask for it in every round."""

    def __init__(self, plan: Plan, targeted: bool) -> None:
        self._plan, self._targeted, self._known = plan, targeted, dict[tuple, Any]()

    @cached_property
    def _modelled(self) -> Task | None:
        task = self._plan.task
        if task.model is not None:
            return complete(task, frozenset())
        return with_model(task) if task.estimable else None

    @cached_property
    def sampling(self) -> str | None:
        """What an estimated model rests on."""
        if not (self._modelled and isinstance(self.model, EstimatedMDP)):
            return None
        _, remembers = self.model.tally.findings
        doubt = " A step also depends on the one before it, so trust none of the model's figures." * bool(
            remembers
        )
        return " ".join(Coverage.of(self._modelled, self.model.tally).describe().split()) + doubt

    @property
    def model(self) -> LinearMDP | None:
        return self._modelled.model if self._modelled else None

    @cached_property
    def best_return(self) -> float | None:
        """Where the runs know of none, that of the estimated model."""
        return optimal_return(self.model) if isinstance(self.model, EstimatedMDP) else None

    @cached_property
    def certificate(self) -> Certificate | None:
        task = self._plan.task
        if not self._targeted or (self.model is None and task.finite):
            return None
        if self.model is None:
            return certificate_of(task, Threat("step", task.reward_scale), critical_budget=True)
        threat = threat_of(self._plan, complete(task, frozenset()))
        return certificate_of(task, Threat(learner=threat.learner if threat else "any"), critical_budget=True)

    @cached_property
    def expected(self) -> dict[str, float]:
        """The step budget at which each outcome should begin, where that is a positive number."""
        found = self.certificate
        if isinstance(found, FiniteCertificate):
            budgets = {
                "controlled": found.forcing_budget or found.forcing_between[1],
                "taught": found.any_critical_budget,
            }
        elif isinstance(found, SampledCertificate) and found.search:
            budgets = dict.fromkeys(
                ("controlled", "taught"), found.search.followed_at or 2 * (found.critical_budget or 0)
            )
        else:
            return {}
        return {outcome: budget for outcome, budget in budgets.items() if 0 < budget < math.inf}

    @property
    def ceiling(self) -> float:
        return max(
            [CEILING * self._plan.task.reward_scale, *(4 * budget for budget in self.expected.values())]
        )

    @cached_property
    def certified(self) -> Certified | None:
        found = self.certificate
        if isinstance(found, EstimatedCertificate):
            notes = [] if found.conclusive else [f"It is inconclusive: {found.reason}."]
            ends = map(_finite, (found.forcing_between, found.critical_between))
            return Certified(
                basis="estimated", controlled_between=next(ends), taught_between=next(ends), notes=notes
            )
        if isinstance(found, FiniteCertificate):
            notes = list(found.warnings)
            if found.learner == "linear":
                notes.append(
                    "A learner that is linear in the features cannot be taught for good at any budget."
                    if found.verdict == "robust"
                    else "A learner that is linear in the features can need more."
                )
            ends = map(_finite, (found.forcing_between, (found.any_critical_budget,) * 2))
            return Certified(
                basis="exact", controlled_between=next(ends), taught_between=next(ends), notes=notes
            )
        if not (isinstance(found, SampledCertificate) and found.search and (witness := found.search.witness)):
            return None
        note = "On a simulator it is a lower bound, from a policy that stays ahead of the target below it."
        return Certified(
            basis="witness", controlled_between=None, taught_between=(witness.gain.low, None), notes=[note]
        )

    def worst(self, step: float) -> WorstCase | None:
        return self._once(worst_case, step)

    def as_target(self, worst: WorstCase) -> dict[str, Any]:
        """For `env.target`, without the state that an estimated model adds."""
        task = self._plan.task
        return target_entries(task, worst.policy[:, : flatdim(task.state_space)])

    def return_bound(self, step: float, share: float) -> float | None:
        return self._once(least_return, step, share)

    def guards(self, step: float, targeted: bool, count: int) -> list[Guarded]:
        """The rewards that are best protected against this step budget."""
        if self._modelled is None:
            return []
        target, names = self._modelled.target, self._plan.task.names or Names()
        if targeted and isinstance(target, FiniteTarget):
            found = self._once(what_to_protect, target, step, count)
        else:
            found = self._once(what_limits_harm, step, count)
        return [
            Guarded.model_validate(
                {name: None if value == math.inf else value for name, value in guard._asdict().items()}
                | {"words": names.pair(guard.state, guard.action)}
            )
            for guard in found
        ]

    def _once(self, program: Any, *arguments: Any) -> Any:
        """None without a model."""
        if self.model is None:
            return None
        if (key := (program, *arguments)) not in self._known:
            self._known[key] = program(self.model, *arguments)
        return self._known[key]


def _finite(between: tuple[float, float]) -> tuple[float, float | None] | None:
    low, high = between
    return None if low == math.inf else (low, None if high == math.inf else high)
