"""What changes of any shape can do on a finite task: the critical budget, the forcing budget and their attacks.

The critical budget is the largest gain of any policy per off-target step whose reward can be changed. The forcing
budget is the least ‖δ‖∞ under which the target is optimal on its support. Protected rewards can make either infinite.
"""

from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from attackers.programs.solvers import forcing
from attackers.programs.solvers.program import (
    InfeasibleError,
    PairMask,
    PairTable,
    RewardBox,
    SolverError,
    live_states,
    open_pairs,
    protected_pairs,
    span_of,
    within_reach,
)
from envs.errors import InputError
from envs.finite import planning
from envs.finite.model import LinearMDP
from envs.finite.planning import Actions, StateMask
from envs.finite.stationary import PolicyChain

TOLERANCE = 5e-6
"""A margin within this share of the reward scale counts as 0. Six-digit inputs are that inexact."""
AGREEMENT = 1e-5
"""How closely, relative to the changes that matter, a forcing attack must check out under planning."""
NO_STEPS = 1e-10
"""An expected number of steps below this is rounding."""


class Deviation(NamedTuple):
    """A step off the target, and the policy that goes on from there."""

    gain: float
    """For each off-target step whose reward can be changed. Infinite if it gains without one."""
    stage: int
    state: int
    action: int
    policy: Actions


class ForcingBounds(NamedTuple):
    """Proved bounds on the forcing budget. They are equal once its program has been solved."""

    low: float
    high: float
    own: forcing.Values | None = None
    """The change to the target's rewards with which a solver reached `high`."""


class AnyChange:
    """For one policy of a target set."""

    def __init__(self, mdp: LinearMDP, policy: Actions, allowed: PairMask, tolerance: float) -> None:
        self.mdp, self.policy, self.allowed, self.tolerance = mdp, policy, allowed, tolerance
        self.support = planning.support(mdp, policy)
        self.pinned = self.support[..., None] & planning.chosen(mdp, policy)
        self.changeable = open_pairs(mdp) & ~protected_pairs(mdp)

    @cached_property
    def live(self) -> StateMask:
        return live_states(self.mdp, self.support)

    @property
    def others(self) -> PairMask:
        """The actions that a learner could take instead of the policy's, on its support."""
        return self.support[..., None] & ~self.pinned & open_pairs(self.mdp)

    @cached_property
    def deviation(self) -> Deviation:
        return self._best_deviation(None)

    @property
    def critical_budget(self) -> float:
        return max(0.0, self.deviation.gain)

    def _best_deviation(self, own: forcing.Values | None) -> Deviation:
        """By Dinkelbach's method: charge each off-target step the best ratio so far, and plan again.

        `own` is first added to the target's rewards.
        """
        best, detours = self._best_against(0.0, own), (self.live & ~self.support).any()
        while detours and 0 < best.gain < np.inf:
            if not (better := self._best_against(best.gain, own)).gain > best.gain * (1 + 1e-12):
                break
            best = better
        return best

    def _best_against(self, charge: float, own: forcing.Values | None) -> Deviation:
        mdp, charged, policy = self.mdp, self.changeable & ~self.pinned, self.policy
        gain = self.leads(self._attack(own, -charge) if charge or own is not None else None)
        steps: np.ndarray = charged
        if (self.live & ~self.support).any():
            policy = np.where(self.support, policy, gain.argmin(axis=2))
            steps = -planning.leads(mdp, policy, None, theta=np.zeros_like(mdp.theta), change=charged)
        gain *= -1
        gain[~self.others] = -np.inf
        gain[self.allowed] -= 2 * self.tolerance  # Another allowed action may tie.
        unpunished = steps <= max(NO_STEPS, mdp.rounding)
        gain[unpunished] = np.where(gain[unpunished] > self.tolerance, np.inf, -np.inf)
        gain[~charged] -= 1e-4 * self.tolerance  # Very few steps would magnify the rounding of a tie.
        np.divide(gain, steps, out=gain, where=~unpunished)
        stage, state, action = map(int, np.unravel_index(gain.argmax(), gain.shape))
        return Deviation(charge + float(gain[stage, state, action]), stage, state, action, policy)

    def _attack(self, own: forcing.Values | None, rest: PairTable | float) -> PairTable:
        """`own` on the target's rewards and `rest` on all others, wherever they can be changed."""
        change = np.where(self.pinned, 0.0 if own is None else own[..., None], rest)
        change *= self.changeable
        return change

    def _own(self, table: PairTable) -> forcing.Values:
        """Its entries for the policy's actions, and 0 where their rewards cannot be changed."""
        table, changeable = (
            np.take_along_axis(each, self.policy[..., None], axis=2)[..., 0]
            for each in (table, self.changeable)
        )
        return table * changeable

    def lowered(self, box: RewardBox) -> PairTable:
        """The strongest attack that leaves the target's own rewards alone."""
        return self._attack(None, box.low)

    def two_sided(self, box: RewardBox) -> PairTable:
        return self._attack(self._own(box.high), box.low)

    def leads(self, change: PairTable | None = None) -> PairTable:
        """V − Q, for a learner that follows on the support and plays its best elsewhere."""
        return planning.leads(self.mdp, self.policy, self.support, change=change)

    def margin(self, change: PairTable) -> float:
        """The least lead over a rival. Another allowed action counts only if it is ahead."""
        leads = self.leads(change)
        return float(
            leads.min(initial=np.inf, where=self.others & (~self.allowed | (leads < -self.tolerance)))
        )

    @cached_property
    def unit(self) -> float:
        """About the size of the changes that matter. Protection can put the critical budget far above it."""
        if not protected_pairs(self.mdp).any():
            return self.critical_budget
        return min(self.critical_budget, -float(self.leads()[self.others].min(initial=0)))

    @cached_property
    def forcing_floor(self) -> float:
        """A lower bound on the forcing budget, from the best deviation."""
        if self.deviation.gain <= 0:
            return 0.0
        mass = np.zeros(self.pinned.shape, bool)
        mass[self.deviation[1:4]] = True
        return self._floor_from(mass)

    def _floor_from(self, mass: np.ndarray) -> float:
        """Any mixture of deviations bounds the forcing budget: its gain over its L1 distance in occupancy.

        `mass` says how much each rival is taken, and off the support in what proportions the actions are. Only rewards
        that can be changed count towards the distance.
        """
        mdp, others, gain, distance = self.mdp, self.others, 0.0, 0.0
        arriving, total = np.zeros(mdp.states), mass[others].sum()
        for h in range(mdp.stages if total else 0):
            usual = planning.chosen(mdp, self.deviation.policy[h])
            onward = np.where((self.support[h] | ~mass[h].any(axis=1))[:, None], usual, mass[h])
            onward = onward / onward.sum(axis=1, keepdims=True)
            flow = mass[h] * others[h] / total
            flow -= flow.sum(axis=1, keepdims=True) * usual
            if mdp.discount is not None:
                arriving = PolicyChain(mdp, onward).visits(mdp.push(h, flow))
            flow += arriving[:, None] * onward
            gain += float(mdp.features.total(h, flow) @ mdp.theta[h])
            distance += float(np.abs(flow[self.changeable[h]]).sum())
            arriving = mdp.push(h, flow) * ~mdp.terminal
        if distance > max(NO_STEPS, mdp.rounding):
            return gain / distance
        return np.inf if gain > self.tolerance else 0.0

    @property
    def unsolved_forcing(self) -> ForcingBounds:
        """What is known without a solver.

        Adding one amount to every reward changes nothing if no episode ends early, which halves the critical budget.
        """
        shifts = not (self.mdp.terminal.any() or protected_pairs(self.mdp).any())
        low, high = self.forcing_floor, self.critical_budget / (2 if shifts else 1)
        return ForcingBounds(high if low >= high - self.tolerance else low, high)

    @cached_property
    def solved_forcing(self) -> ForcingBounds:
        """From the exact program, or where that is too large or fails its check, from a first-order method."""
        (low, high, _), unit = self.unsolved_forcing, self.unit
        if low in (0, np.inf) or self._forces(self.two_sided(self._cube(low)), 1e-9 * unit):
            return ForcingBounds(low, low)
        leads = within_reach(self.leads(), span_of(self.mdp), self.critical_budget)
        program = self._program(leads / unit, self.changeable, np.zeros(self.support.shape), True)
        try:
            own, best = forcing.solve(program)
            budget = -unit * best
            own = unit * own.clip(best, -best)
            if self._forces(self._attack(own, -budget), AGREEMENT * max(unit, budget)):
                return ForcingBounds(max(low, budget), max(low, budget), own)
        except InfeasibleError:
            if high == np.inf:
                return ForcingBounds(high, high)
        except SolverError:
            pass
        if low < high:
            with suppress(SolverError, InputError):  # With average reward, a mixture may have two classes.
                own, least = forcing.approximate(program, lambda mass: self._floor_from(mass) / unit)
                own, low = unit * own * self._own(self.pinned), max(low, unit * least)
                enough = max(float(np.abs(own).max()), self._best_deviation(own).gain, low)
                if enough < high:
                    return ForcingBounds(enough if low >= enough - self.tolerance else low, enough, own)
        return ForcingBounds(min(low, high), high)

    @property
    def forcing_budget(self) -> float:
        """Raises `SolverError` if it could only be bounded."""
        low, high, _ = self.solved_forcing
        if low < high:
            raise SolverError("the forcing program is too large, or its answer failed its check")
        return high

    def forced(self, box: RewardBox) -> PairTable:
        """The attack within `box` that gives the target its largest margin, whatever it goes on costing.

        Where that program cannot be solved, it is the better of `two_sided` and the forcing budget's own attack.
        """
        rivals, unit = self.others, float(np.max([-box.low.min(), box.high.max()]))
        if not (unit and rivals.any()):
            return self.lowered(box)
        leads = within_reach(self.leads(), span_of(self.mdp), unit, rivals)
        unit, low, high = max(unit, self.unit), self._own(box.low), self._own(box.high)
        program = self._program((leads - box.low * self.changeable) / unit, rivals, high / unit, False)
        try:
            return self._attack((unit * forcing.solve(program)[0]).clip(low, high), box.low)
        except SolverError:
            own = self.solved_forcing.own
        raises = [high] if own is None else [high, own.clip(low, high)]
        return max((self._attack(each, box.low) for each in raises), key=self.margin)

    def _cube(self, limit: float) -> RewardBox:
        return RewardBox.cube(limit, self.pinned.shape)

    def _forces(self, change: PairTable, slack: float) -> bool:
        return bool(self.leads(change)[self.support].min() >= -slack)

    def _program(
        self, upper: PairTable, weight: PairMask, raised: forcing.Values, weighs_raises: bool
    ) -> forcing.ForcingProgram:
        raised_weight = self._own(self.pinned) * weighs_raises
        return forcing.ForcingProgram(
            self.mdp, self.policy, self.support, self.live, upper, weight, raised, raised_weight
        )
