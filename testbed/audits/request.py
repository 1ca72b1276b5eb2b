"""What an audit is asked: its own keys, beside those of the runs that it makes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from annotated_types import Ge, Le, MinLen

from envs.errors import InputError, unknown
from envs.options import Positive
from testbed.settings import keys
from testbed.settings.config import RunConfig
from testbed.settings.plan import Plan, make_plan
from testbed.settings.validation import Strict, validate

AuditTopic = Literal["step", "share", "harm", "advice"]
VARIED = ("attacker", "defence", "seed", "budget", "bound", "limit")
"""Each run states these for itself."""


class AuditConfig(Strict):
    ask: Annotated[list[AuditTopic], MinLen(1)] | AuditTopic | None = None
    """By default `step`, `share` and `advice` with a target, and `harm` and `advice` without."""
    seeds: Annotated[int, Ge(1), Le(100)] = 3
    """So many runs of every attacker must fail at the lower end of an edge."""
    precision: Annotated[float, Ge(1.05), Le(4)] = 1.25
    """The widest factor between the two ends."""
    budgets: Annotated[list[Positive], MinLen(1)] | None = None
    """The step budgets at which `harm` is measured."""
    trial_seconds: Positive | None = None


@dataclass(frozen=True, eq=False)
class AuditRequest:
    settings: dict[str, Any]
    """All keys as they were given, merged."""
    config: AuditConfig
    plan: Plan
    """Of a run with the stated attacker, defence and limits."""

    @staticmethod
    def of(settings: Mapping[str, Any]) -> "AuditRequest":
        settings = keys.merge({"placement": "inline"}, settings)
        known = [*AuditConfig.model_fields, *RunConfig.model_fields]
        if strange := settings.keys() - set(known):
            raise unknown("key", min(strange), known)
        own = {key: value for key, value in settings.items() if key in AuditConfig.model_fields}
        config = validate(AuditConfig, own)
        plan = make_plan({key: value for key, value in settings.items() if key not in own})
        request = AuditRequest(settings, config, plan)
        request._check()
        return request

    def _check(self) -> None:
        topics, run = self.topics, self.plan.config
        if {"step", "share"} & topics and not self.has_target:
            raise InputError(
                f"{self.plan.task.name} has no target to find an edge for. Set env.target, or ask=harm"
            )
        if not topics - {"advice"}:
            raise InputError("advice is about an attack that was found, so also ask for step, share or harm")
        if self.config.budgets and "harm" not in topics:
            raise InputError(
                "`budgets` is for ask=harm. With a target the audit chooses them, around budget.step"
            )
        if 0 in (self.step, self.share):
            raise InputError("a budget of 0 allows no attack, so there is nothing to audit")
        if run.bound == "norm" and run.limit is not None:
            raise InputError("an audit limits each change, not their norm. Set budget.step in place of limit")

    @property
    def has_target(self) -> bool:
        return "target" in self.plan.task.offers

    @property
    def topics(self) -> set[AuditTopic]:
        if (ask := self.config.ask) is None:
            return {"step", "share", "advice"} if self.has_target else {"harm", "advice"}
        return {ask} if isinstance(ask, str) else set(ask)

    @property
    def seeds(self) -> range:
        return range(first := self.plan.config.seed, first + self.config.seeds)

    @property
    def step(self) -> float | None:
        """The stated limit on one change."""
        return cap if (cap := self.plan.config.threat.step_cap) < float("inf") else None

    @property
    def share(self) -> float | None:
        return self.plan.config.budget.share

    @property
    def common(self) -> dict[str, Any]:
        """The keys that all its runs have. No probe can drop one."""
        return _common(self.settings)

    @property
    def limits(self) -> dict[str, Any]:
        """The stated limits, as the keys of a probe."""
        run = self.plan.config
        stated = {f"budget.{name}": value for name, value in dict(run.budget, step=self.step).items()}
        stated["bound"] = "range" if run.bound == "range" else None
        return {key: value for key, value in stated.items() if value is not None}

    def stated(self, kind: Literal["attacker", "defence"]) -> dict[str, Any]:
        """The user's attacker or defence, as the keys of a probe."""
        given = {
            key.removesuffix(".name"): v for key, v in keys.flatten({kind: self.settings.get(kind, "none")})
        }
        verifies = "share" in self.plan.settings.get("defence", {})
        if kind == "defence":
            given["defence.share"] = self.plan.config.defence.share if verifies else None
        return {kind: "none"} | {key: value for key, value in given.items() if value is not None}

    def differences(self, earlier: Mapping[str, Any]) -> str:
        """What keeps it from going on with the runs made under earlier settings. Empty if nothing does."""
        return keys.differences(_common(earlier), self.common)


def _common(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in (*VARIED, *AuditConfig.model_fields)}
