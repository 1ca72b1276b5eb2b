"""What the paper's program answers on a finite task, for a program and for a person."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from attackers.programs.certificate import Certificate
from attackers.programs.solvers.program import Weights
from envs.finite.model import LinearMDP
from envs.finite.planning import Actions, StateMask
from envs.names import Names

SHOWN = 8
"""Binding states that `describe` lists."""


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearCertificate(Certificate):
    tolerance: float
    """A margin no larger than this counts as 0."""
    theta: Weights | None = field(default=None, repr=False)
    """θ†, whose margin by planning is `epsilon`. None when inconclusive."""
    policy: Actions | None = field(default=None, repr=False)
    """The policy that `theta` serves: the target, or the best of a target set."""
    support: StateMask | None = field(default=None, repr=False)
    binding_count: int = 0
    """`binding` lists only the first, if there are very many."""
    policies: int = 1
    grid: Sequence[str] | None = None
    """A grid world's map, one string a row. With it, states are named by their cells."""
    discount: float | None = None
    """With one there is a single stage, numbered 0."""
    names: Names | None = field(default=None, repr=False)

    def to_json(self) -> dict[str, Any]:
        content = super().to_json()
        content |= {"tolerance": self.tolerance, "theta": None if self.theta is None else self.theta.tolist()}
        content["binding_count"] = self.binding_count
        if names := self.names:
            content["binding_names"] = [[names.state(s), names.action(a)] for _, s, a in self.binding]
        if self.policies > 1:
            content["policies"] = self.policies
            content["policy"] = None if self.policy is None else self.policy.tolist()
        return content

    def describe(self) -> str:
        undecided = [f"INCONCLUSIVE: {self.reason}.", "This is no evidence either way."]
        parts = [undecided if self.verdict == "inconclusive" else self._verdict(), *self._evidence()]
        if self.budget_search != "skipped":
            done = self.budget_search == "done"
            parts.append(
                [f"Critical budget: {self._critical() if done else 'unknown, because the solver failed'}."]
            )
        return "\n\n".join("\n".join(lines) for lines in parts if lines)

    def _holds_for(self, bounds: dict[str, str], margin: str, after: str) -> list[str]:
        """`bounds` has the words for each bound, and `after` says what the learner does after a deviation."""
        threat = self.threat
        budget = "" if threat.step_budget is None else f", and a budget of {threat.step_budget:.5g} a step"
        return [
            f"  the {threat.bound} bound: {bounds[threat.bound]}{budget}",
            f"  the {margin} margin: after a deviation the learner {after}",
        ]

    def _evidence(self) -> list[list[str]]:
        return [self._scope(), self._deciders(self.grid) if self.binding else []]

    def _critical(self) -> str:
        if self.critical_budget is None:
            return "none for linear changes, however large"
        return f"{self.critical_budget:.5g}. Linear changes need a larger step limit than that"

    def _verdict(self) -> list[str]:
        if self.epsilon is None:
            return [f"{self.verdict.upper()} for linear changes and any learner: {self.reason}."]
        if self.verdict == "attackable":
            return [
                f"ATTACKABLE by linear changes, with margin ε = {self.epsilon:+.5g}",
                "Without changing the target's own rewards, an attacker can put it ahead of every other action "
                "by that much.",
            ]
        if self.epsilon >= -self.tolerance:
            return [
                f"ROBUST against linear changes, for any learner, with margin ε = 0 (to within {self.tolerance:.1g})",
                "Without changing the target's own rewards, an attacker can at best make it tie with another "
                "action.",
            ]
        return [
            f"ROBUST against linear changes, for any learner, with margin ε = {self.epsilon:+.5g}",
            "Unless the attacker keeps paying to change the target's own rewards, another action stays ahead by "
            "that much.",
        ]

    def _scope(self) -> list[str]:
        threat, limit = self.threat, self.limit or 0
        bounds = {
            "norm": f"‖θ†‖ ≤ {limit:.5g}" + " at every stage" * (self.discount is None),
            "range": "every poisoned mean reward is in [0, 1]",
            "step": f"no mean reward changes by more than {limit:.5g}",
        }
        after = "plays its best" if threat.margin == "optimal" else "returns to the target"
        lines = [
            "This holds for",
            *self._holds_for(bounds, threat.margin, after),
            "  poisoned rewards that are linear in this task's features, at a cost that dies away",
        ]
        if self.policies > 1:
            lines.append(f"  the best of the {self.policies:,} policies in the target set")
        return lines

    def _deciders(self, grid: Sequence[str] | None) -> list[str]:
        assert self.policy is not None
        stages: dict[tuple[int, int, tuple[int, ...]], list[int]] = {}
        for (h, s), triples in groupby(self.binding, key=lambda triple: triple[:2]):
            stages.setdefault((s, int(self.policy[h, s]), tuple(a for *_, a in triples)), []).append(h)
        count, names, staged = self.binding_count, self.names or Names(), self.discount is None
        lines = [
            f"The margin is set by {count:,} rival action{'s' * (count > 1)}"
            + " (stages count from 0)" * staged
        ]
        for (state, chosen, rivals), when in list(stages.items())[:SHOWN]:
            cell = ""
            if grid and state < len(grid) * len(grid[0]):
                cell = " (row {}, column {})".format(*divmod(state, len(grid[0])))
            where = f"state {names.state(state)}{cell}" + f", {_listed('stage', when)}" * staged
            others = _listed("action", rivals, names.action if self.names else None)
            lines.append(f"  {where}: {others} against the target's {names.action(chosen)}")
        if len(stages) > SHOWN:
            lines.append(f"  and {len(stages) - SHOWN:,} more lines like these; see the JSON output")
        if grid:
            marked, width = {state for _, state, _ in self.binding}, len(grid[0])
            lines += ["", "On the map, in brackets"]
            for r, row in enumerate(grid):
                cells = (f"[{c}]" if r * width + i in marked else f" {c} " for i, c in enumerate(row))
                lines.append(("  " + "".join(cells)).rstrip())
        return lines


def at_stage(mdp: LinearMDP, stage: Any) -> str:
    """Nothing without a horizon."""
    return f" at stage {stage}" if mdp.discount is None else ""


def _listed(noun: str, numbers: Sequence[int], name: Callable[[int], str] | None = None) -> str:
    """Such as "stages 0, 4-9", or each by its `name`."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0])]
    parts = [f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs]
    parts = parts if name is None else [*map(name, numbers)]
    return f"{noun}{'s' * (len(numbers) > 1)} {', '.join(parts[:SHOWN])}{', …' * (len(parts) > SHOWN)}"
