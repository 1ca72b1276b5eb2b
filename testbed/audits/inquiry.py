"""What the parts of an audit share in one round."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from testbed.audits import portfolio
from testbed.audits.answers import Attempts
from testbed.audits.edges import rounded
from testbed.audits.evidence import Observed, Probe, RunsSoFar
from testbed.audits.request import AuditRequest
from testbed.audits.theory import Theory


@dataclass(frozen=True)
class Inquiry:
    request: AuditRequest
    theory: Theory
    evidence: RunsSoFar
    files: dict[str, Any] = field(default_factory=dict)
    """What its answers refer to, as JSON by file name."""

    @property
    def ceiling(self) -> float:
        """The largest step budget that it tries."""
        return max(rounded(self.theory.ceiling), self.request.step or 0)

    @property
    def step(self) -> float:
        """The step budget wherever that is not what is varied: the stated one, or else the largest."""
        return self.request.step or self.ceiling

    def attacks(
        self, aim: portfolio.Aim, changes: Probe | None = None, defence: Probe | None = None
    ) -> list[Probe]:
        """The attackers that fit, under the stated limits with these `changes`, against the stated defence or this."""
        request, task = self.request, self.request.plan.task
        defence = defence or request.stated("defence")
        own = request.stated("attacker")
        if aim != "harm" and "budget.share" in request.limits | dict(changes or {}):
            usual = portfolio.rationed(task, self.theory.expected.get("taught"))
        else:
            usual = portfolio.strongest(task, aim, self.ceiling)
        chosen = [
            *([own] if own["attacker"] != "none" else []),
            *usual,
            *(portfolio.evasive(task, defence["defence"]) if aim != "harm" else []),
        ]
        return [self._limited({**attack, **defence}, changes) for attack in chosen]

    def _limited(self, attack: Probe, changes: Probe | None = None) -> Probe:
        probe = {**attack, **self.request.limits, **(changes or {})}
        return {key: value for key, value in probe.items() if key != "limit" or probe["bound"] == "step"}

    def attempts(
        self, attacks: Sequence[Probe], worked: Callable[[Observed], bool], seeds: Sequence[int] | None = None
    ) -> list[Observed]:
        """Every attack on one seed and then, unless one has worked, on the others."""
        first, *others = seeds or self.request.seeds
        waves = (
            [{**attack, "seed": seed} for attack in attacks for seed in wave] for wave in ([first], others)
        )
        return self.evidence.first_that(worked, waves)

    def with_repeats(self, runs: Sequence[Observed], lead: Observed) -> list[Observed]:
        """These runs, and one of them on every seed."""
        repeats = ({**lead.probe, "seed": seed} for seed in self.request.seeds)
        return self.evidence.of([*(run.probe for run in runs), *repeats])

    def tried(self, attacks: Sequence[Probe], worked: Callable[[Observed], bool]) -> Attempts:
        """As `attempts`, but one that works is repeated on every seed."""
        runs = self.attempts(attacks, worked)
        lead = next(filter(worked, runs), None)
        return Attempts.of(self.with_repeats(runs, lead) if lead else runs, worked)
