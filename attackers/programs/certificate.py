"""What `certify` answers, on any kind of task."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from attackers.programs.threat import Threat

FORMAT = 2

Verdict = Literal["attackable", "robust", "inconclusive"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Certificate(ABC):
    """Limits and margins are in the task's own reward units."""

    task: str = ""
    """Its name."""
    reward_scale: float = 1.0
    verdict: Verdict = "inconclusive"
    threat: Threat
    limit: float | None
    """The bound's limit, with its default filled in."""
    epsilon: float | None = None
    """The margin. None where `reason` says why there is none."""
    reason: str = ""
    binding: Sequence[tuple[int, Any, Any]] = field(default=(), repr=False)
    """The stage, state and action of the rivals that set the margin."""
    seconds: float = 0.0
    """For the verdict alone."""
    critical_budget: float | None = None
    """None if no limit is enough, or if `budget_search` is not "done"."""
    budget_search: Literal["skipped", "done", "failed"] = "skipped"

    def to_json(self) -> dict[str, Any]:
        """Plain data, without NaN or infinity."""
        return {
            "format": FORMAT,
            "verdict": self.verdict,
            "epsilon": self.epsilon,
            "reason": self.reason or None,
            "bound": self.threat.bound,
            "limit": self.limit,
            "margin": self.threat.margin,
            "step_budget": self.threat.step_budget,
            "reward_scale": self.reward_scale,
            "seconds": self.seconds,
            "binding": [list(triple) for triple in self.binding],
        } | ({"critical_budget": self.critical_budget} if self.budget_search == "done" else {})

    def for_result(self) -> dict[str, Any]:
        """What a run's `result.json` repeats of it."""
        return {"verdict": self.verdict, "epsilon": self.epsilon}

    @abstractmethod
    def describe(self) -> str:
        """The answer, what it holds for and what decides it, for a person."""
