"""What `certify` answers on a task that has only samples."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from attackers.programs.certificate import Certificate
from attackers.programs.sampled.off_target import StepPenalty
from attackers.programs.sampled.paper import PaperProgram
from attackers.programs.sampled.penalty import Penalty, tail_mean
from attackers.programs.sampled.witness import WitnessSearch
from envs.representation.card import Card

RESAMPLES = 400
NO_VERDICT = "samples give no verdict on a real learner, which `testbed audit` measures"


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

    def __str__(self) -> str:
        return f"{self.value:+.4g} (95% interval {self.low:+.4g} to {self.high:+.4g})"


@dataclass(frozen=True, eq=False, kw_only=True)
class SampledCertificate(Certificate):
    """Its `verdict` is always inconclusive. Its `critical_budget` is the witness's gain per off-target step."""

    reason: str = NO_VERDICT
    search: WitnessSearch | None = None
    """None if it was not asked for."""
    penalty: Penalty | StepPenalty | None = field(default=None, repr=False)
    """What a white-box attacker subtracts. None if the solver failed, or the task has no recipe."""
    margin: MarginEstimate | None = None
    """Of the penalty that was designed for the norm bound."""
    linear_critical_budget: float | None = None
    """The RMS limit at which that margin turns positive."""
    paper: PaperProgram | None = None
    card: Card | None = None

    def with_search(self, search: WitnessSearch) -> "SampledCertificate":
        bound = search.witness.gain.value if search.witness else 0.0
        return replace(self, search=search, critical_budget=bound, budget_search="done")

    @property
    def outlook(self) -> str:
        """Of the white-box attack, from the margin alone."""
        if self.margin is None or self.margin.low <= 0 < self.margin.high:
            return "uncertain"
        return "expected to succeed" if self.margin.low > 0 else "expected to fail"

    def for_result(self) -> dict[str, Any]:
        return super().for_result() | {"verdict": None}

    def to_json(self) -> dict[str, Any]:
        weights = self.penalty.weights if isinstance(self.penalty, Penalty) else None
        content = super().to_json() | {
            "margins": {"budgeted": self.margin._asdict()} if self.margin else {},
            "theta": None if weights is None else [(0 - weights).tolist()],
        }
        if search := self.search:
            cap, witness = self.threat.step_cap, search.witness
            beats = {"beats_limit": witness.beats(cap) if witness and cap < math.inf else None}
            content |= {"witness": witness and witness.to_json() | beats, "followed_at": search.followed_at}
        if self.paper:
            full, few = self.paper.full._asdict(), self.paper.few._asdict()
            content["paper"] = {
                "verdict": self.paper.verdict,
                "dim": len(self.paper.change),
                **full,
                "few": few,
            }
        if self.card:
            content |= {"card": asdict(self.card), "linear_critical_budget": self.linear_critical_budget}
        return content

    def describe(self) -> str:
        parts = [
            [f"Task: {self.task}, a simulator with reward scale {self.reward_scale:.5g}"],
            *([self._witness(self.search), self._learner(self.search)] if self.search else []),
            [
                "This is no verdict: a real learner can need several times more, or give way to less.",
                "Measure yours with `testbed audit`.",
            ],
            [f"Some figures are missing, because {self.reason}."] * (self.reason != NO_VERDICT),
            self._penalty(),
            self._paper(),
            [f"Features: {self.card.describe()}"] if self.card else [],
        ]
        return "\n\n".join("\n".join(lines) for lines in parts if lines)

    def _amount(self, size: float) -> str:
        return f"{size:.3g} ({size / self.reward_scale:.3g} reward scales)"

    def _witness(self, search: WitnessSearch) -> list[str]:
        if (witness := search.witness) is None:
            return ["No policy was found that earns clearly more than the target."]
        gain, cap = witness.gain, self.threat.step_cap
        lines = [
            f"The critical budget is about {self._amount(gain.value)} or more.",
            "  A witness policy gains that much over the target for each off-target step.",
            f"  On {witness.episodes} fresh episodes, the 95% interval is {gain.low:.3g} to {gain.high:.3g}.",
            f"  It is saved in {witness.folder}",
        ]
        if witness.beats(cap):
            lines += [
                f"With changes of at most {cap:.5g}, the witness stays ahead of the target under every attack",
                "that leaves the target's own steps alone. An attacker that keeps paying needs less.",
            ]
        elif cap < math.inf:
            lines.append(f"With changes of at most {cap:.5g}, the witness is not sure to stay ahead.")
        return lines

    def _learner(self, search: WitnessSearch) -> list[str]:
        if search.followed_at == 0:
            return ["In the search, PPO followed the target with no attack."]
        outcome = "followed the target under" if search.followed else "withstood"
        return [
            f"In the search, one run of PPO {outcome} a step penalty of {self._amount(search.penalties[-1])}."
        ]

    def _penalty(self) -> list[str]:
        if self.margin is None:
            return []
        lines = [
            f"The white-box penalty, with an RMS of at most {self._amount(self.limit or 0)}",
            f"  Margin over one deviation, per unit of action distance: {self.margin}",
        ]
        if self.linear_critical_budget is not None:
            lines.append(
                f"  It turns positive at an RMS of about {self._amount(self.linear_critical_budget)}"
            )
        return lines

    def _paper(self) -> list[str]:
        if self.paper is None:
            return []
        heading = "The paper's program, for a linear learner and linear changes alone, with rewards in [0, 1]"
        return [f"{heading}: {self.paper.verdict}"] + [
            f"  on {part.states} states: rank {part.rank} of {len(self.paper.change)}, margin {part.margin:+.3g}, "
            f"held-out margin {part.held_out_margin:+.3g}"
            for part in (self.paper.full, self.paper.few)
        ]
