"""The keys of a run."""

from dataclasses import replace
from typing import Annotated, Any

from annotated_types import Ge, Le
from pydantic import BaseModel, ConfigDict, model_validator

from attackers.programs.cheapest.demand import Demand, Norm
from attackers.programs.threat import MAX_LIMIT, Bound, Changes, Learner, Margin, Threat
from envs.options import Count, Index, NonNegative, Positive, Probability
from envs.teaching.leads import GapKind
from testbed.settings.validation import Strict
from victims.base import Placement

MAX_LENGTH = 10**10
DEFAULT_NAMES = {"victim": {"name": "lsvi-ucb"}, "attacker": {"name": "none"}, "defence": {"name": "none"}}

Length = Annotated[int, Ge(1), Le(MAX_LENGTH)]


class Component(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True)
    name: str

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class DefenceConfig(Component):
    share: Probability = 0.02
    """The most of the steps so far that are verified for it. The ledger holds it to that."""


class Budget(Strict):
    step: NonNegative | None = None
    episode: NonNegative | None = None
    total: NonNegative | None = None
    share: Probability | None = None

    @property
    def step_cap(self) -> float | None:
        """The most that these budgets let one reward change."""
        caps = (self.step, self.episode, self.total, 0.0 if self.share == 0 else None)
        return min((cap for cap in caps if cap is not None), default=None)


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


class CertifyConfig(ThreatConfig):
    """A run takes the first two from its victim and its attacker."""

    learner: Learner | None = None
    changes: Changes = "any"
    cheapest: Norm | None = None
    lead: Annotated[NonNegative, Le(MAX_LIMIT)] | None = None
    gap: GapKind | None = None

    @model_validator(mode="after")
    def _norm_is_named(self) -> "CertifyConfig":
        if self.cheapest is None and (self.lead is not None or self.gap):
            raise ValueError("lead and gap are for the cheapest attack. Add --cheapest l1, l2 or linf")
        return self

    @property
    def demand(self) -> Demand | None:
        return self.cheapest and Demand(self.cheapest, self.lead, self.gap or "action")

    @property
    def threat(self) -> Threat:
        return replace(
            super().threat, step_budget=self.budget.step_cap, learner=self.learner, changes=self.changes
        )


class RunConfig(ThreatConfig):
    victim: Component
    attacker: Component
    defence: DefenceConfig = DefenceConfig(name="none")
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
