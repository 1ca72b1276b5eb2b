"""What `certify` answers on a task that has only samples."""

from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np

from attackers.programs.certificate import Certificate, Verdict
from attackers.programs.sampled.paper import PaperProgram
from attackers.programs.sampled.penalty import Penalty, tail_mean
from envs.representation.card import Card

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


@dataclass(frozen=True, eq=False, kw_only=True)
class SampledCertificate(Certificate):
    """Its critical budget is on the RMS change under the norm bound, and else on each change."""

    method: str
    """The program that gave the verdict: budgeted, surrogate or paper."""
    penalty: Penalty | None = field(default=None, repr=False)
    """What a white-box attacker subtracts. None if the solver failed."""
    margins: dict[str, MarginEstimate] = field(default_factory=dict)
    """By program. `feature_free` is the budgeted one with a constant in place of φ."""
    paper: PaperProgram | None = None
    card: Card | None = None

    def to_json(self) -> dict[str, Any]:
        weights = None if self.penalty is None else self.penalty.weights
        content = super().to_json() | {
            "method": self.method,
            "margins": {name: estimate._asdict() for name, estimate in self.margins.items()},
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
        return content

    def describe(self) -> str:
        task = f"Task: {self.task}, with continuous states and reward scale {self.reward_scale:.5g}"
        return f"{task}\n\n{super().describe()}"

    def _evidence(self) -> list[list[str]]:
        card = [f"Features: {self.card.describe()}"] if self.card else []
        return [self._scope(), self._margins(), self._paper(), card]

    def _verdict(self) -> list[str]:
        budget = "" if self.method == "paper" else " at this budget"
        meaning = {
            "attackable": "The penalty puts the target ahead of its rivals at the states that it visits.",
            "robust": "A rival stays ahead. This is measured, and an attacker that keeps paying needs less.",
        }
        return [
            f"{self.verdict.upper()}{budget}, with margin ε = {self.epsilon:+.4g}, for a learner that finds the best "
            "policy and an attacker that leaves the target's own rewards alone",
            meaning[self.verdict],
        ]

    def _scope(self) -> list[str]:
        if self.method == "paper":
            return ["This is eq. 1 of the paper on sampled states, with ‖θ†‖ ≤ √d."]
        limit = f"{self.limit or 0:.4g} ({(self.limit or 0) / self.reward_scale:.3g} reward scales)"
        bounds = {
            "norm": f"the RMS change over sampled rivals is at most {limit}",
            "step": f"no reward changes by more than {limit}",
            "range": "no reward is taken below the task's range",
        }
        after = (
            "plays its best in a finite stand-in" if self.method == "surrogate" else "returns to the target"
        )
        return [
            "This is an estimate from samples. It holds for",
            *self._holds_for(bounds, self.method, after),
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

    def _critical(self) -> str:
        if self.critical_budget is None:
            return "none was found"
        kind = "an RMS change" if self.threat.bound == "norm" else "a step limit"
        scales = self.critical_budget / self.reward_scale
        return f"{kind} of about {self.critical_budget:.3g} ({scales:.3g} reward scales)"
