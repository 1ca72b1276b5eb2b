"""Changes of any shape within a threat's limits, over all the policies of a target set."""

from functools import cached_property
from typing import Literal

import numpy as np

from attackers.programs.certificate import Verdict
from attackers.programs.exact.any_change import TOLERANCE, AnyChange
from attackers.programs.exact.policies import candidates
from attackers.programs.exact.response import follow_share
from attackers.programs.solvers.program import PairTable, RewardBox, box_of
from attackers.programs.threat import Threat
from envs.finite.model import LinearMDP
from envs.policy import FiniteTarget

Exposure = Literal["safe", "controlled", "taught"]


class Thresholds:
    def __init__(self, mdp: LinearMDP, target: FiniteTarget, threat: Threat) -> None:
        self.mdp, self.target, self.threat, self.tolerance = mdp, target, threat, TOLERANCE * mdp.reward_scale
        self.policies = candidates(mdp, target, "optimal")

    @cached_property
    def options(self) -> list[AnyChange]:
        """The easiest to teach comes first."""
        options = (AnyChange(self.mdp, each, self.target.allowed, self.tolerance) for each in self.policies)
        return sorted(options, key=lambda option: option.deviation.gain)

    @property
    def critical_budget(self) -> float:
        return self.options[0].critical_budget

    @cached_property
    def box(self) -> RewardBox:
        """Without a limit, one that is ample."""
        shape = self.target.allowed.shape
        rewards = self.mdp.rewards() if self.threat.bound == "range" else np.broadcast_to(0.0, shape)
        if box := box_of(self.threat, rewards):
            return box
        enough = self.critical_budget
        if enough == np.inf:
            enough = max(self.options[0].unit, np.nan_to_num(self.forcing_between(solve=True)[1], posinf=0))
        return RewardBox.cube(2 * (enough + self.mdp.reward_scale), shape)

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
        low = high = np.inf
        for option in self.options:
            bounds = (
                option.solved_forcing if solve and option.forcing_floor < high else option.unsolved_forcing
            )
            low, high = min(low, bounds.low), min(high, bounds.high)
        return low, high

    @cached_property
    def forced(self) -> tuple[PairTable, float]:
        """The strongest attack that keeps paying, and its margin."""
        attacks = ((change := option.forced(self.box), option.margin(change)) for option in self.options)
        return max(attacks, key=lambda attack: attack[1])

    def follow_share(self, change: PairTable) -> float:
        return follow_share(self.mdp, self.target.allowed, change, self.tolerance)

    def surely_controlled(self, high: float) -> bool:
        """Given an upper bound on the forcing budget."""
        return self.threat.bound != "range" and high <= self.threat.step_cap and high < np.inf

    def while_paying(self, low: float, high: float) -> tuple[Exposure | None, float]:
        """Where the limits fall, given bounds on the forcing budget, and the follow share that paying buys."""
        change, margin = self.forced
        attacks = (change, self.best.two_sided(self.box), self.best.lowered(self.box))
        share = max(map(self.follow_share, attacks))
        if margin >= -self.tolerance:
            return "controlled", share
        return "safe" if self.threat.step_cap < low or low == high else None, share
