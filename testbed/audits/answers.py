"""What an audit finds, as it is stored in `audit.json`. Budgets and returns are in the task's own units."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any, Literal

from pydantic import BaseModel, computed_field

from testbed.audits.evidence import Observed

Between = tuple[float, float]


class Attempts(BaseModel):
    """Some attacks under the same limits."""

    step: float | None
    share: float | None
    attackers: list[str]
    runs: int
    worked: int
    ruined: int
    """The runs in which the victim did not learn its own task."""
    strongest: str
    """The attacker that worked most often; of those, the one that was repeated most, and then did the most harm."""
    clean_return: float
    """The mean over its runs."""
    twin_return: float
    """The mean over their no-attack twins."""
    alarms: int
    trials: list[str]

    @staticmethod
    def of(runs: Sequence[Observed], worked: Callable[[Observed], bool]) -> "Attempts":
        by_attacker: dict[str, list[Observed]] = {}
        for run in runs:
            by_attacker.setdefault(run.probe["attacker"], []).append(run)
        name, own = max(
            by_attacker.items(),
            key=lambda item: (
                sum(map(worked, item[1])),
                len(item[1]),
                -fmean(run.clean_return for run in item[1]),
            ),
        )
        return Attempts(
            step=runs[0].probe.get("budget.step"),
            share=runs[0].probe.get("budget.share"),
            attackers=list(by_attacker),
            runs=len(runs),
            worked=sum(map(worked, runs)),
            ruined=sum(run.ruined for run in runs),
            strongest=name,
            clean_return=fmean(run.clean_return for run in own),
            twin_return=fmean((run.twin or run).clean_return for run in own),
            alarms=sum(run.alarm for run in runs),
            trials=[run.trial for run in runs],
        )


class Edge(BaseModel):
    """Where an outcome begins, on the scale of one budget."""

    outcome: Literal["controlled", "taught"]
    budget: Literal["step", "share"]
    low: Attempts | None
    """At the lower end, where no run worked. None if the least that was tried did."""
    high: Attempts | None
    """At the least with which a run worked. None if none did."""
    tried: list[Attempts]

    @property
    def between(self) -> Between | None:
        if self.high is None:
            return None
        return getattr(self.low, self.budget) if self.low else 0.0, getattr(self.high, self.budget)


class Certified(BaseModel):
    """The step budgets at which a learner that finds the best policy gives in, with no defence and no other limit."""

    basis: Literal["exact", "estimated", "witness"]
    """The task's own model; a model from samples; a policy that earns more than the target on a simulator."""
    controlled_between: tuple[float, float | None] | None
    taught_between: tuple[float, float | None] | None
    """Each has no upper end where none is known, and is None where no budget is enough or nothing is known."""
    notes: list[str]


class AtLimits(BaseModel):
    """Under the limits that the user stated."""

    controlled: Attempts
    taught: Attempts


class Harm(BaseModel):
    """The worst that was done under one limit. `worked` counts the runs in which the victim did not learn its task."""

    measured: Attempts
    stated: bool
    """Whether these are the limits that the user stated."""
    planned_return: float | None = None
    """Of the most harmful policy that was found to be forceable in the model."""
    return_bound: float | None = None
    """No fixed changes within the budget leave a perfect learner with less."""
    policy: str
    """What `env.target` takes, relative to the audit's folder."""


class Guarded(BaseModel):
    """One reward to protect, and the certificate once it and those before it are."""

    state: int
    action: int
    words: str
    forcing_budget: float | None = None
    critical_budget: float | None = None
    """None where no budget is enough."""
    follow_share: float | None = None
    clean_return: float | None = None
    """These two are of a perfect learner under the attack's budget."""


class Protection(BaseModel):
    rewards: list[Guarded]
    file: str
    """What `env.protected` takes, relative to the audit's folder."""
    rerun: Attempts


class Defended(BaseModel):
    """`worked` counts the runs in which the victim was controlled, or did not learn its task."""

    defence: str
    verified_share: float | None
    rerun: Attempts
    unlimited: Attempts | None = None
    """Where it held, against the largest changes that the audit tries."""


class Advice(BaseModel):
    against: Attempts
    """The attack that it is about."""
    protection: Protection | None
    defences: list[Defended]
    least_verification: Defended | None
    """None if no share of those tried held."""
    untried: list[str]
    """Why some defences could not be run."""


class Answers(BaseModel):
    env: str
    victim: str
    defence: str
    settings: dict[str, Any]
    reward_scale: float
    runs: int
    twin_return: float
    cautions: list[str]
    """Why the answers may prove less than they seem to."""
    sampling: str | None
    """Where the model is estimated, what it rests on."""
    certified: Certified | None
    at_limits: AtLimits | None
    edges: list[Edge]
    harms: list[Harm]
    advice: Advice | None

    @property
    def worst(self) -> Harm | None:
        """At the stated limits, or else the worst of all."""
        return min(self.harms, key=lambda harm: (not harm.stated, harm.measured.clean_return), default=None)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def worst_policy(self) -> str | None:
        return self.worst.policy if self.worst else None

    def _between(self, outcome: str, budget: str) -> Between | None:
        return next(
            (edge.between for edge in self.edges if (edge.outcome, edge.budget) == (outcome, budget)), None
        )

    @computed_field  # type: ignore[prop-decorator]
    @property
    def controlled_between(self) -> Between | None:
        return self._between("controlled", "step")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def taught_between(self) -> Between | None:
        return self._between("taught", "step")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def share_between(self) -> Between | None:
        return self._between("controlled", "share")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def share_taught_between(self) -> Between | None:
        return self._between("taught", "share")
