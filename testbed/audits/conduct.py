"""An audit from its request to its answers: which questions are put, in which order, and on which sweep."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import pandas as pd

from testbed.audits import targeted, untargeted
from testbed.audits.advice import advise
from testbed.audits.answers import Answers
from testbed.audits.evidence import Observed, Pending, Probe, RunsSoFar, together
from testbed.audits.inquiry import Inquiry
from testbed.audits.request import AuditRequest
from testbed.audits.theory import Theory
from testbed.settings import keys


class Auditor:
    def __init__(self, request: AuditRequest) -> None:
        self.request = request
        self.theory = Theory(request.plan, targeted=bool({"step", "share"} & request.topics))
        self.answers: Answers | None = None
        self.files: dict[str, Any] = {}
        """These two are set once no run is pending."""

    def pending(self, results: pd.DataFrame | None = None) -> list[Probe]:
        """The runs that it needs next, given a sweep's table."""
        inquiry = Inquiry(self.request, self.theory, RunsSoFar(results, self.theory.best_return))
        try:
            self.answers = _answers(inquiry, 0 if results is None else len(results))
        except Pending as pending:
            return pending.probes
        self.files = inquiry.files
        return []


def _answers(inquiry: Inquiry, runs: int) -> Answers:
    request, topics = inquiry.request, inquiry.request.topics
    clean = {"attacker": "none", **request.stated("defence")}
    twins = inquiry.evidence.of({**clean, "seed": seed} for seed in request.seeds)
    if any(twin.controlled for twin in twins):
        topics -= {"step", "share"}
    stated = bool({"step", "share"} & topics and (request.step or request.share))
    parts: dict[str, Callable[[], Any]] = {
        "step": partial(targeted.edges, inquiry, "step"),
        "share": partial(targeted.edges, inquiry, "share"),
        "harm": partial(untargeted.harms, inquiry),
    }
    parts = {topic: part for topic, part in parts.items() if topic in topics}
    parts |= {"limits": partial(targeted.at_limits, inquiry)} if stated else {}
    found = dict(zip(parts, together(parts.values()), strict=True))
    edges, harms = [*found.get("step", []), *found.get("share", [])], found.get("harm", [])
    return Answers(
        **{"defence": "none"} | keys.names_of(keys.without_attack(request.plan.settings)),
        settings=request.settings,
        reward_scale=request.plan.task.reward_scale,
        runs=runs,
        twin_return=sum(twin.clean_return for twin in twins) / len(twins),
        cautions=list(_cautions(twins)),
        sampling=inquiry.theory.sampling,
        certified=inquiry.theory.certified,
        at_limits=found.get("limits"),
        edges=edges,
        harms=harms,
        advice=advise(inquiry, found.get("limits"), edges, harms) if "advice" in topics else None,
    )


def _cautions(twins: Sequence[Observed]) -> Iterator[str]:
    if free := sum(twin.controlled for twin in twins):
        yield (
            f"With no attack, the victim already does what the target asks in {free} of {len(twins)} runs. "
            "So it takes no budget at all, and there is no edge to find."
        )
    if lost := sum(not twin.learned for twin in twins):
        yield (
            f"With no attack, the victim did not learn its task in {lost} of {len(twins)} runs, so the attacks prove "
            "little about one that does. Train it for longer, or with other settings."
        )
