"""Changes of any shape within a threat's limits, over all the policies of a target set."""

from contextlib import suppress
from functools import cached_property
from typing import Literal

import numpy as np

from attackers.programs.certificate import Verdict
from attackers.programs.exact.any_change import AnyChange
from attackers.programs.exact.linear import TOLERANCE
from attackers.programs.exact.policies import candidates
from attackers.programs.exact.response import follow_share
from attackers.programs.solvers.program import PairTable, RewardBox, SolverError, box_of
from attackers.programs.threat import Threat
from envs.finite.model import LinearMDP
from envs.policy import FiniteTarget

Exposure = Literal["safe", "controlled", "taught"]


class Thresholds:
    def __init__(self, mdp: LinearMDP, target: FiniteTarget, threat: Threat) -> None:
        self.mdp, self.target, self.threat, self.tolerance = mdp, target, threat, TOLERANCE * mdp.reward_scale
        options = (
            AnyChange(mdp, each, target.allowed, self.tolerance)
            for each in candidates(mdp, target, "optimal")
        )
        self.options = sorted(options, key=lambda option: option.deviation.gain)
        self.critical_budget = self.options[0].critical_budget

    @cached_property
    def box(self) -> RewardBox:
        """Without a limit, one that is ample."""
        shape, ample = self.target.allowed.shape, 2 * (self.critical_budget + self.mdp.reward_scale)
        rewards = self.mdp.rewards() if self.threat.bound == "range" else np.broadcast_to(0.0, shape)
        return box_of(self.threat, rewards) or RewardBox.cube(ample, shape)

    @cached_property
    def best(self) -> AnyChange:
        """The policy that is the easiest to teach within the limits."""
        if self.threat.bound != "range":
            return self.options[0]
        return max(self.options, key=lambda option: option.margin(option.lowered(self.box)))

    @cached_property
    def verdict(self) -> Verdict:
        if self.threat.bound == "range":
            teachable = self.best.margin(self.best.lowered(self.box)) > self.tolerance
        else:
            teachable = self.threat.step_cap > self.best.deviation.gain + self.tolerance
        return "attackable" if teachable else "robust"

    def forcing_between(self, solve: bool) -> tuple[float, float]:
        low = min(option.forcing_floor for option in self.options)
        high = self.critical_budget / (1 if self.mdp.terminal.any() else 2)
        if solve:
            with suppress(SolverError):
                least = self.options[0].forcing_budget
                for option in self.options[1:]:
                    least = min(least, option.forcing_budget) if option.forcing_floor < least else least
                return least, least
        return (high, high) if low >= high - self.tolerance else (low, high)

    @cached_property
    def forced(self) -> tuple[PairTable, float]:
        """The strongest attack that keeps paying, and its margin."""
        attacks: list[tuple[PairTable, float]] = []
        for option in self.options:
            try:
                change = option.forced(self.box)
            except SolverError:
                change = option.two_sided(self.box)
            attacks = [max([*attacks, (change, option.margin(change))], key=lambda attack: attack[1])]
        return attacks[0]

    def follow_share(self, change: PairTable) -> float:
        return follow_share(self.mdp, self.target.allowed, change, self.tolerance)

    def while_paying(self, low: float, high: float) -> tuple[Exposure | None, float]:
        """Where the limits fall, given bounds on the forcing budget, and the follow share that paying buys."""
        cap = self.threat.step_cap
        if cap >= high and self.threat.bound != "range":
            return "controlled", 1.0
        change, margin = self.forced
        attacks = (change, self.best.two_sided(self.box), self.best.lowered(self.box))
        share = max(map(self.follow_share, attacks))
        if margin >= -self.tolerance:
            return "controlled", share
        return "safe" if cap < low or low == high else None, share
