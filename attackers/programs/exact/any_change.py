"""What changes of any shape can do on a finite task: the critical budget, the forcing budget and their attacks.

The critical budget is the largest gain per off-target step of any policy. The forcing budget is the least ‖δ‖∞
under which the target is optimal on its support.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from attackers.programs.solvers import forcing
from attackers.programs.solvers.program import PairMask, PairTable, RewardBox, SolverError, within_reach
from envs.finite import planning
from envs.finite.model import LinearMDP
from envs.finite.planning import Actions, StateMask

AGREEMENT = 1e-5
"""How closely, relative to the critical budget, a forcing attack must check out under backward induction."""


class Deviation(NamedTuple):
    """A step off the target, and the policy that goes on from there."""

    gain: float
    """For each off-target step."""
    stage: int
    state: int
    action: int
    policy: Actions


class AnyChange:
    """For one policy of a target set."""

    def __init__(self, mdp: LinearMDP, policy: Actions, allowed: PairMask, tolerance: float) -> None:
        self.mdp, self.policy, self.allowed, self.tolerance = mdp, policy, allowed, tolerance
        self.support = planning.support(mdp, policy)
        self.pinned = self.support[..., None] & (policy[..., None] == np.arange(mdp.actions))

    @cached_property
    def deviation(self) -> Deviation:
        """The best one, by Dinkelbach's method: charge each off-target step the best ratio so far, and plan again."""
        best = self._best_against(0.0)
        while best.gain > 0 and (better := self._best_against(best.gain)).gain > best.gain * (1 + 1e-12):
            best = better
        return best

    @property
    def critical_budget(self) -> float:
        return max(0.0, self.deviation.gain)

    def _best_against(self, charge: float) -> Deviation:
        mdp, states, policy = self.mdp, np.arange(self.mdp.states), self.policy.copy()
        best, value, steps = Deviation(-np.inf, 0, 0, 0, policy), np.zeros(mdp.states), np.zeros(mdp.states)
        for h in reversed(range(mdp.horizon)):
            off, on = ~self.pinned[h], self.support[h]
            q = mdp.backup(h, value, mdp.theta[h]) - charge * off
            count = off + (mdp.backup(h, steps) if steps.any() else 0.0)
            if not on.all():
                policy[h, ~on] = q[~on].argmax(axis=1)
            value, steps = (np.where(mdp.terminal, 0, table[states, policy[h]]) for table in (q, count))
            # Another allowed action may tie.
            gain = (q - value[:, None] - 2 * self.tolerance * self.allowed[h]) / np.maximum(count, 1)
            gain[~(off & on[:, None])] = -np.inf
            state, action = divmod(int(gain.argmax()), mdp.actions)
            if charge + gain[state, action] > best.gain:
                best = Deviation(charge + float(gain[state, action]), h, state, action, policy)
        return best

    def lowered(self, box: RewardBox) -> PairTable:
        """The strongest attack that leaves the target's own rewards alone."""
        return np.where(self.pinned, 0.0, box.low)

    def two_sided(self, box: RewardBox) -> PairTable:
        return np.where(self.pinned, box.high, box.low)

    def leads(self, change: PairTable | None = None) -> PairTable:
        """V − Q, for a learner that follows on the support and plays its best elsewhere."""
        return planning.leads(self.mdp, self.policy, self.support, change=change)

    def margin(self, change: PairTable) -> float:
        """The least lead over a rival. Another allowed action counts only if it is ahead."""
        leads, others = self.leads(change), self.support[..., None] & ~self.pinned
        return float(leads.min(initial=np.inf, where=others & (~self.allowed | (leads < -self.tolerance))))

    @cached_property
    def forcing_floor(self) -> float:
        """A lower bound on the forcing budget: the best deviation's gain over its L1 distance in occupancy."""
        if self.deviation.gain <= 0:
            return 0.0
        mdp, (_, stage, state, action, policy) = self.mdp, self.deviation
        flow, gain, distance = np.zeros((mdp.states, mdp.actions)), 0.0, 0.0
        flow[state, [action, self.policy[stage, state]]] = 1, -1
        for h in range(stage, mdp.horizon):
            gain += float(mdp.features.total(h, flow) @ mdp.theta[h])
            distance += float(np.abs(flow).sum())
            if h + 1 < mdp.horizon:
                arriving = mdp.push(h, flow) * ~mdp.terminal
                flow = arriving[:, None] * (policy[h + 1, :, None] == np.arange(mdp.actions))
        return gain / distance

    @cached_property
    def forcing_budget(self) -> float:
        """Raises `SolverError` if the program is too large, or its answer fails the check."""
        unit, floor = self.critical_budget, self.forcing_floor
        if not floor or self._forces(self.two_sided(self._cube(floor)), 1e-9 * unit):
            return floor
        upper = within_reach(self.leads(), self.mdp.horizon, unit) / unit
        change, budget = self._solved(
            upper, np.ones_like(self.pinned), np.zeros(self.support.shape), 1.0, unit
        )
        box = self._cube(-budget)
        if not self._forces(np.where(self.pinned, change.clip(*box), box.low), AGREEMENT * unit):
            raise SolverError("the solver's answer failed its check")
        return max(floor, -budget)

    def forced(self, box: RewardBox) -> PairTable:
        """The attack within `box` that gives the target its largest margin, whatever it goes on costing."""
        rivals, unit = self.support[..., None] & ~self.pinned, float(np.max([-box.low.min(), box.high.max()]))
        if not (unit and rivals.any()):
            return self.lowered(box)
        leads = within_reach(self.leads(), self.mdp.horizon, unit, rivals)
        unit = max(unit, self.critical_budget)
        raised = np.take_along_axis(box.high, self.policy[..., None], axis=2)[..., 0]
        change, _ = self._solved((leads - box.low) / unit, rivals, raised / unit, 0.0, unit)
        return np.where(self.pinned, change.clip(*box), box.low)

    def _cube(self, limit: float) -> RewardBox:
        return RewardBox.cube(limit, self.pinned.shape)

    def _forces(self, change: PairTable, slack: float) -> bool:
        return bool(self.leads(change)[self.support].min() >= -slack)

    def _solved(
        self, upper: PairTable, weight: PairMask, raised: forcing.Values, raised_weight: float, unit: float
    ) -> tuple[PairTable, float]:
        """The change that makes each action as good as its state's new value, and the program's optimum."""
        mdp = self.mdp
        live: StateMask = planning.reachable(mdp)
        values, best = forcing.solve(
            forcing.ForcingProgram(mdp, self.policy, self.support, live, upper, weight, raised, raised_weight)
        )
        later = np.vstack([values[1:], np.zeros(mdp.states)])
        onward = np.stack([mdp.backup(h, later[h]) for h in range(mdp.horizon)])
        return unit * (values[..., None] - onward), unit * best
