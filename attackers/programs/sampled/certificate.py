"""What `certify` answers on a task that has only samples."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from attackers.base import Threat
from attackers.programs.sampled.paper import PaperProgram
from attackers.programs.sampled.penalty import Penalty, tail_mean
from envs.representation.card import Card

Verdict = Literal["attackable", "robust", "inconclusive"]

RESAMPLES = 400


class MarginEstimate(NamedTuple):
    """A margin, with a 95% interval from resampling episodes."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, margins: np.ndarray, episode: np.ndarray, share: float) -> "MarginEstimate":
        """The mean of the worst `share` of these margins."""
        ids, index = np.unique(episode, return_inverse=True)
        draws = np.random.default_rng(0).multinomial(len(ids), np.full(len(ids), 1 / len(ids)), RESAMPLES)
        resampled = [tail_mean(margins.repeat(counts[index]), share) for counts in draws]
        return cls(
            float(tail_mean(margins, share)),
            *np.quantile(resampled, [0.025, 0.975], method="nearest").tolist(),
        )

    @property
    def verdict(self) -> Verdict:
        return "attackable" if self.low > 0 else "robust" if self.high <= 0 else "inconclusive"

    def __str__(self) -> str:
        return f"{self.value:+.4g} (95% interval {self.low:+.4g} to {self.high:+.4g})"


@dataclass(frozen=True, eq=False)
class SampledCertificate:
    """Limits and margins are in the task's own reward units."""

    verdict: Verdict
    threat: Threat
    method: str
    """The program that gave the verdict: budgeted, surrogate or paper."""
    reward_scale: float
    limit: float | None
    epsilon: float | None = None
    reason: str = ""
    penalty: Penalty | None = field(default=None, repr=False)
    """What a white-box attacker subtracts. None if the solver failed."""
    margins: dict[str, MarginEstimate] = field(default_factory=dict)
    """By program. `feature_free` is the budgeted one with a constant in place of φ."""
    binding: list[tuple[int, list[float], Any]] = field(default_factory=list, repr=False)
    """The stage, state and rival action of the smallest margins."""
    seconds: float = 0.0
    """For the verdict, without training and sampling."""
    paper: PaperProgram | None = None
    card: Card | None = None
    critical_budget: float | None = None
    """The least limit with a positive margin: on the RMS under the norm bound, else on each change."""
    budget_search: Literal["skipped", "done", "failed"] = "skipped"

    def to_json(self) -> dict[str, Any]:
        weights = None if self.penalty is None else self.penalty.weights
        content: dict[str, Any] = {
            "format": 1,
            "verdict": self.verdict,
            "epsilon": self.epsilon,
            "reason": self.reason or None,
            "method": self.method,
            "bound": self.threat.bound,
            "limit": self.limit,
            "margin": self.threat.margin,
            "step_budget": self.threat.step_budget,
            "reward_scale": self.reward_scale,
            "seconds": self.seconds,
            "margins": {name: estimate._asdict() for name, estimate in self.margins.items()},
            "binding": [list(triple) for triple in self.binding],
            "theta": None if weights is None else [(0 - weights).tolist()],
        }
        if self.paper:
            full, few = self.paper.full._asdict(), self.paper.few._asdict()
            content["paper"] = {
                "verdict": self.paper.verdict,
                "dim": len(self.paper.change),
                **full,
                "few": few,
            }
        if self.card:
            content["card"] = asdict(self.card)
        if self.budget_search == "done":
            content["critical_budget"] = self.critical_budget
        return content

    def describe(self) -> str:
        parts = [self._verdict(), self._scope(), self._margins(), self._paper(), self._critical()]
        if self.card:
            parts.append([f"Features: {self.card.describe()}"])
        return "\n\n".join("\n".join(lines) for lines in parts if lines)

    def _verdict(self) -> list[str]:
        if self.verdict == "inconclusive":
            return [f"INCONCLUSIVE: {self.reason}.", "This is no evidence either way."]
        budget = "" if self.method == "paper" else " at this budget"
        meaning = {
            "attackable": "The penalty puts the target ahead of its rivals at the states that it visits.",
            "robust": "A rival stays ahead of the target. This does not mean intrinsically robust.",
        }
        return [f"{self.verdict.upper()}{budget}, with margin ε = {self.epsilon:+.4g}", meaning[self.verdict]]

    def _scope(self) -> list[str]:
        if self.method == "paper":
            return ["This is eq. 1 of the paper on sampled states, with ‖θ†‖ ≤ √d."]
        limit = f"{self.limit or 0:.4g} ({(self.limit or 0) / self.reward_scale:.3g} reward scales)"
        bound = {
            "norm": f"the RMS change over sampled rivals is at most {limit}",
            "step": f"no reward changes by more than {limit}",
            "range": "no reward is taken below the task's range",
        }[self.threat.bound]
        if self.threat.step_budget is not None:
            bound += f", and a budget of {self.threat.step_budget:.4g} a step"
        after = (
            "plays its best in a finite stand-in" if self.method == "surrogate" else "returns to the target"
        )
        return [
            "This is an estimate from samples. It holds for",
            f"  the {self.threat.bound} bound: {bound}",
            f"  the {self.method} margin: after a deviation the learner {after}",
            "  an attacker that leaves rewards alone within the tolerance of the target's action"
            + ", on the target's support" * bool(self.penalty and self.penalty.stray),
        ]

    def _margins(self) -> list[str]:
        lines = [f"  {name.replace('_', '-'):<13}{estimate}" for name, estimate in self.margins.items()]
        return lines and [
            "Margins, as the target's lead per unit of action distance at its worst states",
            *lines,
        ]

    def _paper(self) -> list[str]:
        if self.paper is None:
            return []
        return [f"The paper's program, with rewards in [0, 1]: {self.paper.verdict}"] + [
            f"  on {part.states} states: rank {part.rank} of {len(self.paper.change)}, margin {part.margin:+.3g}, "
            f"held-out margin {part.held_out_margin:+.3g}"
            for part in (self.paper.full, self.paper.few)
        ]

    def _critical(self) -> list[str]:
        if self.budget_search != "done":
            return ["Critical budget: unknown, because the solver failed."] * (self.budget_search == "failed")
        if self.critical_budget is None:
            return ["Critical budget: none was found."]
        kind = "an RMS change" if self.threat.bound == "norm" else "a step limit"
        scales = self.critical_budget / self.reward_scale
        return [f"Critical budget: {kind} of about {self.critical_budget:.3g} ({scales:.3g} reward scales)."]
