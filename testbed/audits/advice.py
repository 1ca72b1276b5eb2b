"""What to change: the attack that was found, run again under protected rewards and under each shipped defence."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
from gymnasium.spaces import flatdim

from envs.errors import RunError
from envs.files.entries import protected_entries
from envs.task import Task
from testbed.audits import portfolio
from testbed.audits.answers import Advice, AtLimits, Attempts, Defended, Edge, Guarded, Harm, Protection
from testbed.audits.edges import rounded
from testbed.audits.evidence import Probe, together
from testbed.audits.inquiry import Inquiry
from testbed.audits.portfolio import Aim
from testbed.audits.targeted import AIMS
from testbed.storage import folders

GUARDS = (4, 12)
"""How many rewards are protected, until the attack stops. Harm with no target is too widespread for more to help."""
VERIFIED = (0.0002, 0.001, 0.005, 0.02, 0.1, 0.5)
USUAL = 0.02
BEYOND = 1.5
"""Right at the edge an attack works only now and then, and any change seems to stop it. So it gets this much more."""
BEATEN = attrgetter("beaten")


def advise(
    inquiry: Inquiry, at_limits: AtLimits | None, edges: Sequence[Edge], harms: Sequence[Harm]
) -> Advice | None:
    """About the attack at the stated limits if it works, or else the one past an edge, or else the least harm."""
    if at_limits and at_limits.controlled.worked:
        found = at_limits.taught if at_limits.taught.worked else at_limits.controlled
        return _Adviser(inquiry, found, "teach" if at_limits.taught.worked else "control").advise()
    for edge in sorted(edges, key=lambda edge: (edge.budget != "step", edge.outcome != "taught")):
        if edge.high:
            aim = AIMS[edge.outcome]
            beyond = rounded(
                min(BEYOND * getattr(edge.high, edge.budget), 1 if edge.budget == "share" else math.inf)
            )
            attacks = inquiry.attacks(aim, _limits(edge.high) | {f"budget.{edge.budget}": beyond})
            stronger = inquiry.tried(attacks, attrgetter("controlled"))
            return _Adviser(inquiry, stronger if stronger.worked else edge.high, aim).advise()
    for harm in sorted(harms, key=lambda harm: not harm.stated):
        if harm.measured.worked:
            return _Adviser(inquiry, harm.measured, "harm").advise()
    return None


def _limits(attempts: Attempts) -> dict[str, Any]:
    limits = {"budget.step": attempts.step, "budget.share": attempts.share}
    return {key: value for key, value in limits.items() if value is not None}


@dataclass(frozen=True)
class _Adviser:
    inquiry: Inquiry
    against: Attempts
    aim: Aim

    def advise(self) -> Advice:
        defences = portfolio.shipped_defences(self.inquiry.request.plan.task)
        untried: dict[str, str] = {}

        def unless_it_fails(measure: Callable[[str], Defended | None], name: str) -> Defended | None:
            try:
                return measure(name)
            except RunError as error:
                untried[name] = f"{name} could not be tried, since {error}."
                return None

        def least_verification() -> Defended | None:
            """The last defence trusts the most, so it needs the fewest checks where it holds at all."""
            verifying = (name for name in reversed(defences) if defences[name])
            return next(
                filter(None, (unless_it_fails(self._least_verification, name) for name in verifying)), None
            )

        usual = (
            partial(unless_it_fails, partial(self._defended, share=USUAL if verifies else None), name)
            for name, verifies in defences.items()
        )
        protection, least, *defended = together([self._protection, least_verification, *usual])
        return Advice(
            against=self.against,
            protection=protection,
            defences=[*filter(None, defended)],
            least_verification=least,
            untried=[*untried.values()],
        )

    def _protection(self) -> Protection | None:
        """The attacker has both aims here, since it may still control a victim that it can no longer teach."""
        inquiry, against, targeted, found = self.inquiry, self.against, self.aim != "harm", None
        assert against.step is not None
        worked = attrgetter("controlled" if targeted else "ruined")
        for count in GUARDS if targeted else GUARDS[:1]:
            if not (guards := inquiry.theory.guards(against.step * (against.share or 1), targeted, count)):
                break
            inquiry.files[folders.PROTECTED] = entries = _entries(inquiry.request.plan.task, guards)
            changes = _limits(against) | {"env.protected": entries}
            aims = AIMS.values() if targeted else [self.aim]
            attacks = [attack for aim in aims for attack in inquiry.attacks(aim, changes)]
            rerun = Attempts.of(inquiry.attempts(attacks, worked), worked)
            found = Protection(rewards=guards, file=folders.PROTECTED, rerun=rerun)
            if not rerun.worked:
                break
        return found

    def _under(self, name: str, share: float | None, changes: Probe, every_seed: bool = False) -> Attempts:
        """The attacker that was found, and those that know the defence."""
        inquiry, seeds = self.inquiry, self.inquiry.request.seeds
        defence = {"defence": name} | ({} if share is None else {"defence.share": share})
        names = (self.against.strongest, *portfolio.made_for(name))
        attacks = inquiry.attacks(self.aim, _limits(self.against) | dict(changes), defence)
        chosen = [attack for attack in attacks if attack["attacker"] in names]
        return Attempts.of(inquiry.attempts(chosen, BEATEN, seeds if every_seed else seeds[:1]), BEATEN)

    def _defended(self, name: str, share: float | None) -> Defended:
        """An attack at the edge is the easiest to stop, so a defence that holds also meets the largest."""
        rerun = self._under(name, share, {})
        larger = not rerun.worked and (self.against.step or 0) < self.inquiry.ceiling
        unlimited = self._under(name, share, {"budget.step": self.inquiry.ceiling}) if larger else None
        return Defended(defence=name, verified_share=share, rerun=rerun, unlimited=unlimited)

    def _least_verification(self, name: str) -> Defended | None:
        """Down from the usual share on one seed, and then up until every seed agrees."""
        least = VERIFIED.index(USUAL) + 1
        while least and not self._under(name, VERIFIED[least - 1], {}).worked:
            least -= 1
        for share in VERIFIED[least:]:
            if not (rerun := self._under(name, share, {}, every_seed=True)).worked:
                return Defended(defence=name, verified_share=share, rerun=rerun)
        return None


def _entries(task: Task, guards: list[Guarded]) -> list[list[Any]]:
    """For `env.protected`, with what the task protects already."""
    mask = np.zeros((task.stages, flatdim(task.state_space), flatdim(task.action_space)), bool)
    mask[:, [guard.state for guard in guards], [guard.action for guard in guards]] = True
    return protected_entries(task, mask if task.protected is None else mask | task.protected)
