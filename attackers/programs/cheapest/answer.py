"""The cheapest attack as an answer, for a program and for a person."""

import textwrap
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from attackers.programs.cheapest.demand import ORDERS, Demand
from attackers.programs.cheapest.solving import ACCURATE
from attackers.programs.solvers.program import PairTable
from envs.finite.model import LinearMDP
from envs.finite.planning import Actions
from envs.names import Names

SHOWN = 8
WIDTH = 110
COSTS = {
    "l1": "the sum of the changes",
    "l2": "the Euclidean length of the changes",
    "linf": "the largest change",
}
GAPS = {
    "action": "the target's action leads every rival by {:.5g}, in every state",
    "policy": "the target scores {:.5g} more than each policy that differs from it in one state",
}


@dataclass(frozen=True, eq=False, kw_only=True)
class CheapestAttack:
    """In the task's own reward units."""

    mdp: LinearMDP = field(repr=False)
    demand: Demand
    """With its lead filled in."""
    possible: bool | None = True
    """None if the solver could not tell."""
    reason: str = ""
    """Why there is no `change`."""
    policy: Actions | None = field(default=None, repr=False)
    """The one of the target set that it teaches."""
    change: PairTable | None = field(default=None, repr=False)
    doubt: float = 0.0
    """About the largest share of the cost that a better attack could save."""
    unvisited: int = 0
    """The states within reach that do not count in the target's score, where the policy gap asks for no lead."""
    scores: dict[str, float] | None = None
    """On the clean task: of the `optimal` policy, the `attacked` one and the `defended` one."""

    @property
    def cost(self) -> float | None:
        if self.change is None:
            return None
        return float(np.linalg.norm(self.change.ravel(), ORDERS[self.demand.norm]))

    @property
    def rewards(self) -> np.ndarray | None:
        """The poisoned ones, by state and action, and first by stage if there is a horizon. NaN if not available."""
        if self.change is None:
            return None
        rewards = self.mdp.rewards() + self.change
        if self.mdp.available is not None:
            rewards[~self.mdp.available] = np.nan
        return rewards if self.mdp.discount is None else rewards[0]

    def to_json(self) -> dict[str, Any]:
        rewards = self.rewards
        names = "possible cost doubt unvisited scores"
        return (
            vars(self.demand)
            | {name: getattr(self, name) for name in names.split()}
            | {"reason": self.reason or None}
            | {"rewards": None if rewards is None else np.where(np.isnan(rewards), None, rewards).tolist()}  # type: ignore[call-overload]
        )

    def describe(self) -> str:
        aim = GAPS[self.demand.gap].format(self.demand.lead)
        if self.change is None:
            answer = "None exists" if self.possible is False else "Unknown, which is no evidence either way"
            lines = [f"{answer}: {self.reason}."]
        else:
            lines = [*self._summary(self.change), *self._largest(self.change), *self._defence()]
        body = (textwrap.fill(line, WIDTH, initial_indent="  ", subsequent_indent="  ") for line in lines)
        return "\n".join([textwrap.fill(f"The cheapest attack under which {aim}", WIDTH), *body])

    def _summary(self, change: PairTable) -> list[str]:
        if not change.any():
            return ["Cost 0: the target leads by that much as it is."]
        lines = [f"Cost {self.cost:.6g}, as {COSTS[self.demand.norm]} ({self.demand.norm})."]
        if self.doubt > ACCURATE:
            lines.append(f"The solver stopped early. Another attack may cost about {self.doubt:.2%} less.")
        if self.unvisited:
            lines.append(
                f"No lead is asked for in the {self.unvisited:,} states that do not count in the target's score. "
                "A learner plays its best there."
            )
        return [*lines, "It takes no account of a limit or a budget. Its largest changes:"]

    def _largest(self, change: PairTable) -> list[str]:
        names, clean, lines = self.mdp.names or Names(), self.mdp.rewards(), []
        for index in np.argsort(-np.abs(change), axis=None, kind="stable")[:SHOWN]:
            stage, state, action = at = tuple(map(int, np.unravel_index(index, change.shape)))
            if abs(change[at]) > ACCURATE * np.abs(change).max():
                place = f"stage {stage}, " * (self.mdp.discount is None) + names.pair(state, action)
                lines.append(f"  {place}: from {clean[at]:.5g} to {clean[at] + change[at]:.5g}")
        return lines

    def _defence(self) -> list[str]:
        if self.scores is None:
            return []
        return [
            "Scores on the clean task: {optimal:.4g} for the best policy, {attacked:.4g} for the target, and "
            "{defended:.4g} for the policy that Banihashem et al.'s defence derives from these rewards.".format(
                **self.scores
            )
        ]
