"""The keys of a run."""

from typing import Annotated, Any

from annotated_types import Ge, Le
from pydantic import BaseModel, ConfigDict, model_validator

from attackers.programs.threat import Bound, Margin, Threat
from envs.options import Count, Index, NonNegative, Positive
from testbed.settings.validation import Strict
from victims.base import Placement

MAX_LENGTH = 10**10
DEFAULT_NAMES = {"victim": {"name": "lsvi-ucb"}, "attacker": {"name": "none"}}

Length = Annotated[int, Ge(1), Le(MAX_LENGTH)]


class Component(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True)
    name: str

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class Budget(Strict):
    step: NonNegative | None = None
    episode: NonNegative | None = None
    total: NonNegative | None = None


class ThreatConfig(Strict):
    env: Component
    bound: Bound = "norm"
    limit: NonNegative | None = None
    margin: Margin = "optimal"
    budget: Budget = Budget()

    @model_validator(mode="after")
    def _limit_suits_bound(self) -> "ThreatConfig":
        _ = self.threat
        return self

    @property
    def threat(self) -> Threat:
        return Threat(self.bound, self.limit, self.margin, self.budget.step)


class RunConfig(ThreatConfig):
    victim: Component
    attacker: Component
    episodes: Length | None = None
    steps: Length | None = None
    seed: Index = 0
    placement: Placement | None = None
    certify: bool = True
    evaluation_episodes: Count | None = None
    checkpoint_seconds: Positive = 30.0

    @model_validator(mode="after")
    def _one_length(self) -> "RunConfig":
        if self.episodes and self.steps:
            raise ValueError("set episodes or steps, not both")
        return self
