"""What to change: the attack that was found, run again under protected rewards and under each shipped defence."""

from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
from gymnasium.spaces import flatdim

from envs.files.entries import protected_entries
from envs.task import Task
from testbed.audits import portfolio
from testbed.audits.answers import Advice, Attempts, Defended, Guarded, Protection
from testbed.audits.evidence import Probe, together
from testbed.audits.inquiry import Inquiry
from testbed.storage import folders

GUARDS = (4, 12, 36)
"""How many rewards are protected, until the attack stops."""
VERIFIED = (0.0002, 0.001, 0.005, 0.02, 0.1, 0.5)
USUAL = 0.02
BEATEN = attrgetter("beaten")


@dataclass(frozen=True)
class Adviser:
    inquiry: Inquiry
    against: Attempts
    targeted: bool

    def advise(self) -> Advice:
        defences = portfolio.shipped_defences(self.inquiry.request.plan.task)
        verifying = [name for name, verifies in defences.items() if verifies]
        protection, least, *defended = together(
            [
                self._protection,
                # The last trusts the most, so it needs the fewest checks where it holds at all.
                lambda: next(filter(None, map(self._least_verification, reversed(verifying))), None),
                *(
                    partial(self._defended, name, USUAL if verifies else None)
                    for name, verifies in defences.items()
                ),
            ]
        )
        return Advice(
            against=self.against, protection=protection, defences=defended, least_verification=least
        )

    def _attacks(self, changes: Probe, defence: Probe | None = None) -> list[Probe]:
        """The attacker that was found and, against a defence, those that know it. Else all, which plan anew."""
        limits = {"budget.step": self.against.step, "budget.share": self.against.share}
        changes = {key: value for key, value in limits.items() if value is not None} | dict(changes)
        aims: list[portfolio.Aim] = ["control", "teach"] if self.targeted else ["harm"]
        attacks = [attack for aim in aims for attack in self.inquiry.attacks(aim, changes, defence)]
        if defence:
            knowing = portfolio.evasive(self.inquiry.request.plan.task, defence["defence"])
            names = {self.against.strongest, *(attack["attacker"] for attack in knowing)}
            attacks = [attack for attack in attacks if attack["attacker"] in names]
        return [attack for n, attack in enumerate(attacks) if attack not in attacks[:n]]

    def _rerun(self, attacks: list[Probe], every_seed: bool) -> Attempts:
        seeds = self.inquiry.request.seeds
        return Attempts.of(self.inquiry.attempts(attacks, BEATEN, seeds if every_seed else seeds[:1]), BEATEN)

    def _protection(self) -> Protection | None:
        inquiry, found = self.inquiry, None
        assert self.against.step is not None
        for count in GUARDS:
            step = self.against.step * (self.against.share or 1)
            if not (guards := inquiry.theory.guards(step, self.targeted, count)):
                break
            entries = _entries(inquiry.request.plan.task, guards)
            rerun = self._rerun(self._attacks({"env.protected": entries}), every_seed=True)
            inquiry.files[folders.PROTECTED] = entries
            found = Protection(rewards=guards, file=folders.PROTECTED, rerun=rerun)
            if not rerun.worked:
                break
        return found

    def _under(self, name: str, share: float | None, changes: Probe, every_seed: bool = False) -> Attempts:
        defence = {"defence": name} | ({} if share is None else {"defence.share": share})
        return self._rerun(self._attacks(changes, defence), every_seed)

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
