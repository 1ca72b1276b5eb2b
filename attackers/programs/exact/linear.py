"""The paper's program, for changes that are linear in the features: its eq. 1, under each bound and either margin."""

import time
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from attackers.programs.exact.any_change import TOLERANCE
from attackers.programs.exact.budget import least_limit
from attackers.programs.exact.conditioning import whitened
from attackers.programs.exact.linear_certificate import LinearCertificate, at_stage
from attackers.programs.exact.policies import candidates
from attackers.programs.exact.thresholds import Thresholds
from attackers.programs.solvers.margin import check_size, max_margin
from attackers.programs.solvers.program import (
    EXACT,
    ROUNDED,
    PairMask,
    PairTable,
    Program,
    SolverError,
    TooLargeError,
    Weights,
    box_of,
    live_states,
    open_pairs,
    protected_pairs,
    span_of,
    table_of,
    within_reach,
)
from attackers.programs.threat import Threat
from envs.errors import InputError
from envs.finite import planning
from envs.finite.features import DenseFeatures, OneHotFeatures
from envs.finite.model import LinearMDP
from envs.finite.planning import Actions, StateMask
from envs.names import Names
from envs.policy import FiniteTarget

AGREEMENT = 1e-4
"""How closely, relative to the rewards, a solution must check out under planning."""
MAX_BINDING = 10_000
"""Rivals that a certificate lists."""


class _Attack(NamedTuple):
    policy: Actions
    support: StateMask
    theta: Weights
    margin: float
    """Infinite without a rival, and minus infinity if an allowed action cannot be kept from overtaking."""
    leads: PairTable | None = None
    """Under `theta`. Infinite except at rivals."""


def certify_linear(
    mdp: LinearMDP,
    target: FiniteTarget,
    threat: Threat = Threat(),  # noqa: B008 (it is frozen)
    *,
    critical_budget: bool = False,
) -> LinearCertificate:
    """The largest margin by which `target` can be made to lead without changing its own rewards."""
    return LinearProgram(mdp, target, replace(threat, changes="linear")).certificate(
        critical_budget=critical_budget
    )


def check(mdp: LinearMDP, target: FiniteTarget, threat: Threat) -> None:
    """Raises the `InputError` that certifying would, without solving anything."""
    instance = LinearProgram(mdp, target, threat)
    with suppress(*instance.failures):
        check_size(instance.program(instance.policies[0], instance.supports[0], instance.threat))


class LinearProgram:
    """What all the solves of one certificate share."""

    def __init__(self, mdp: LinearMDP, target: FiniteTarget, threat: Threat) -> None:
        self.threat, self.allowed, self.margin = threat.on(mdp), target.allowed, threat.margin
        self.failures = (SolverError,) if threat.changes == "linear" else (SolverError, TooLargeError)
        """A program that is too large is refused only where it is the whole question."""
        self.shapes = Thresholds(mdp, target, self.threat)
        self.policies = self.shapes.policies if self.margin == "optimal" else candidates(mdp, target, "paper")
        self.supports = [planning.support(mdp, policy) for policy in self.policies]
        self.live = live_states(mdp, self.supports[0])
        self.rewards = table_of(mdp.features, mdp.theta)
        self.rewards[~self.live] = 0
        self.given, self.scale = mdp, mdp.reward_scale
        self._check_clean(self.threat)
        better = whitened(mdp)
        self._back = None if better is None else better[1]
        self.mdp = mdp = mdp if better is None else better[0]
        # Small feature components are real if θ is large enough to make them count, as with mixed units.
        reach = (
            _largest(mdp.theta) * _largest(mdp.features.table)
            if isinstance(mdp.features, DenseFeatures)
            else 0
        )
        self.roundings = (EXACT,) if reach > 1e3 * self.scale else (ROUNDED, EXACT)

    def _check_clean(self, threat: Threat) -> None:
        radius, norms = threat.radius(self.given.dim), np.linalg.norm(self.given.theta, axis=1)
        if radius is not None and norms.max() > radius * (1 + TOLERANCE):
            raise InputError(
                f"the clean rewards already break the norm bound: ‖θ‖ is {norms.max():.6g}"
                f"{at_stage(self.given, norms.argmax())}, and the limit is {radius:.6g}. "
                "Raise the limit, or use the step bound"
            )
        if threat.bound == "range" and (outside := np.abs(self.rewards - 0.5) > 0.5 + TOLERANCE).any():
            h, s, a = np.argwhere(outside)[0]
            raise InputError(
                f"the clean rewards already break the range bound [0, 1]: {self.rewards[h, s, a]:.6g}"
                f"{at_stage(self.given, h)} in {(self.given.names or Names()).pair(s, a)}. Use the norm or step bound"
            )

    def certificate(self, *, critical_budget: bool = False) -> LinearCertificate:
        start, threat, tolerance = time.perf_counter(), self.threat, TOLERANCE * self.scale
        found: dict[str, Any] = {"threat": threat, "limit": threat.limit, "tolerance": tolerance}
        try:
            attack = self.best_attack(threat)
        except self.failures as error:
            found["reason"] = str(error)
        else:
            found |= {
                "verdict": "attackable" if attack.margin > tolerance else "robust",
                **self._decided(attack),
            }
            found |= {
                "theta": self._as_given(attack.theta),
                "policy": attack.policy,
                "support": attack.support,
            }
        found["seconds"] = time.perf_counter() - start
        if critical_budget:
            try:
                found |= {"critical_budget": self.critical_budget, "budget_search": "done"}
            except self.failures:
                found["budget_search"] = "failed"
        found |= {"discount": self.given.discount, "names": self.given.names}
        return LinearCertificate(policies=len(self.policies), **found)

    def _decided(self, attack: _Attack) -> dict[str, Any]:
        if attack.margin == np.inf:
            return {"reason": "no other action is open in any state that the target visits"}
        if attack.leads is None:
            return {
                "reason": "no policy in the target set can be kept at least as good as the other allowed actions"
            }
        # On a sphere, an error e in the margin lets the other leads move by about √e.
        near = max(
            TOLERANCE * self.scale, (1e-3 if self.threat.bound == "norm" else 1e-6) * abs(attack.margin)
        )
        tight = np.flatnonzero(attack.leads <= attack.margin + near)
        listed = np.transpose(np.unravel_index(tight[:MAX_BINDING], attack.leads.shape)).tolist()
        return {
            "epsilon": attack.margin + 0.0,
            "binding": tuple(map(tuple, listed)),
            "binding_count": len(tight),
        }

    def _as_given(self, theta: Weights) -> Weights:
        if self._back is None:
            return theta
        return self.given.theta + (self._back @ (theta - self.mdp.theta)[..., None])[..., 0]

    def change_within(self, policy: Actions, states: StateMask, threat: Threat) -> PairTable:
        """The best linear change for an attacker that gives up on the target's other states."""
        program = self.program(policy, planning.support(self.given, policy), threat)
        pinned = program.pinned & (states[..., None] | protected_pairs(self.mdp))
        program = replace(
            program, pinned=pinned, rivals=program.rivals & states[..., None], ties=np.zeros_like(pinned)
        )
        return table_of(self.mdp.features, max_margin(program).change)

    def best_attack(self, threat: Threat) -> _Attack:
        """Of policies that tie, the earliest wins."""
        best = self._attack(self.policies[0], self.supports[0], threat)
        for policy, support in zip(self.policies[1:], self.supports[1:], strict=True):
            attack = self._attack(policy, support, threat)
            if attack.margin > best.margin + 1e-7 * self.scale:
                best = attack
        return best

    @cached_property
    def tabular(self) -> bool:
        """Then every change is linear."""
        features = self.mdp.features
        return isinstance(features, OneHotFeatures) and all(
            len(np.unique(c)) == c.size for c in features.codes
        )

    @cached_property
    def critical_budget(self) -> float | None:
        """The least over the target set's policies."""
        if self.tabular and self.margin == "optimal":
            return self.shapes.critical_budget if self.shapes.critical_budget < np.inf else None
        threat = Threat("step", 0.0, self.margin)
        budgets = [
            least_limit(
                self.program(policy, support, threat), span_of(self.mdp), self.scale, TOLERANCE * self.scale
            )
            for policy, support in zip(self.policies, self.supports, strict=True)
        ]
        return min((budget for budget in budgets if budget is not None), default=None)

    def _leads(self, policy: Actions, support: StateMask, theta: Weights) -> PairTable:
        """V − Q by plain planning."""
        return planning.leads(self.mdp, policy, support if self.margin == "optimal" else None, theta=theta)

    def program(self, policy: Actions, support: StateMask, threat: Threat) -> Program:
        if self._back is not None and threat.bound == "norm":
            raise SolverError(
                "the features are too ill-conditioned for a bound on ‖θ†‖; use the step or range bound"
            )
        mdp, chosen = self.mdp, np.eye(self.mdp.actions, dtype=bool)[policy]
        visited = np.repeat(support, mdp.actions).reshape(chosen.shape) & open_pairs(mdp)
        radius = threat.radius(mdp.dim)
        rivals, ties = visited & ~self.allowed, visited & self.allowed & ~chosen
        return Program(
            features=mdp.features,
            theta=mdp.theta,
            lead=self._leads(policy, support, mdp.theta),
            pinned=(visited & chosen) | (protected_pairs(mdp) & open_pairs(mdp) & self.live[..., None]),
            rivals=rivals,
            ties=ties,
            detours=self._detours(chosen, support, rivals | ties),
            live=self.live,
            box=box_of(threat, self.rewards),
            radius=None if radius is None else max(radius, np.linalg.norm(mdp.theta, axis=1).max()),
            model=mdp,
            leads_under=partial(self._leads, policy, support),
            rounding=self.roundings[0],
        )

    def _detours(self, chosen: PairMask, support: StateMask, deviations: PairMask) -> PairMask:
        """The pairs off the support that can follow one of these deviations."""
        if not (self.live & ~support).any():
            return np.zeros_like(chosen)
        onward = ~support[..., None] & (open_pairs(self.mdp) if self.margin == "optimal" else chosen)
        return onward & planning.reachable(self.mdp, onward | chosen | deviations)[..., None]

    def _attack(self, policy: Actions, support: StateMask, threat: Threat) -> _Attack:
        program = self.program(policy, support, threat)
        if threat.step_cap < np.inf and program.rivals.any():
            within_reach(program.lead, span_of(self.mdp), threat.step_cap + self.scale, program.rivals)
        if program.ties.any():
            chosen = np.eye(self.mdp.actions, dtype=bool)[policy]
            detours = self._detours(chosen, support, program.ties)
            only_ties = replace(program, rivals=program.ties, ties=np.zeros_like(chosen), detours=detours)
            spare = max_margin(only_ties).margins.min()
            if spare < -TOLERANCE * self.scale:
                return _Attack(policy, support, self.mdp.theta, -np.inf)
            program = replace(program, lead=program.lead + max(0, 1e-8 * self.scale - spare) * program.ties)
        # A feature component that passed for rounding may turn out to be real, and is then kept.
        for rounding in self.roundings:
            change, margins = max_margin(replace(program, rounding=rounding))
            leads = self._leads(policy, support, self.mdp.theta + change)
            if (fault := self._fault(program, threat, change, leads, margins.min())) is None:
                np.putmask(leads, ~program.rivals, np.inf)
                return _Attack(policy, support, self.mdp.theta + change, float(leads.min()), leads)
        raise SolverError(f"the solver's answer failed its check: {fault}")

    def _fault(
        self, program: Program, threat: Threat, change: Weights, leads: PairTable, claimed: float
    ) -> str | None:
        """What is wrong with a solution, judged without the solver."""
        if not np.isfinite(change).all():
            return "θ† is not finite"
        moved = table_of(self.mdp.features, change)
        moved[~self.live] = 0
        slack = AGREEMENT * max(self.scale, min(_largest(moved), 1e3 * self.scale))
        if _largest(moved[program.pinned]) > slack:
            return "it changes a reward of the target, or a protected one"
        if program.box is not None and (
            (moved < program.box.low - slack).any() or (moved > program.box.high + slack).any()
        ):
            return f"it moves a reward by more than {threat.step_cap:g}, or out of range"
        norm = np.linalg.norm(self.mdp.theta + change, axis=1).max()
        if program.radius is not None and norm > program.radius * (1 + AGREEMENT):
            return "it breaks the norm bound"
        if leads[program.ties].min(initial=0) < -slack:
            return "an allowed action overtakes the chosen one"
        margin = leads[program.rivals].min(initial=np.inf)
        if margin != claimed and not abs(margin - claimed) <= slack:
            return f"planning gives a margin of {margin:.6g}, not {claimed:.6g}"
        return None


def _largest(values: np.ndarray) -> float:
    return float(max(values.max(initial=0), -values.min(initial=0)))
