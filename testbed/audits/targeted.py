"""With a target: the least step budget, and the least share of the steps, at which the victim gives in."""

from functools import partial
from operator import attrgetter
from typing import Literal

from testbed.audits.answers import AtLimits, Attempts, Edge
from testbed.audits.edges import EdgeSearch, Scale, reconcile
from testbed.audits.evidence import together
from testbed.audits.inquiry import Inquiry
from testbed.audits.portfolio import Aim

AIMS: dict[Literal["controlled", "taught"], Aim] = {"controlled": "control", "taught": "teach"}
STEP_FLOOR = 1e-3
"""In reward scales."""
SHARES = Scale("budget.share", start=0.01, floor=1e-4, ceiling=1.0)


def edges(inquiry: Inquiry, budget: Literal["step", "share"]) -> list[Edge]:
    searches = [
        _search(inquiry, _steps(inquiry, outcome) if budget == "step" else SHARES, outcome)
        for outcome in AIMS
    ]
    together(search.settle for search in searches)
    reconcile(searches)
    return [_edge(search, outcome, budget) for search, outcome in zip(searches, AIMS, strict=True)]


def at_limits(inquiry: Inquiry) -> AtLimits:
    changes = {"budget.step": inquiry.step}
    controlled, taught = together(
        partial(inquiry.tried, inquiry.attacks(aim, changes), attrgetter(outcome))
        for outcome, aim in AIMS.items()
    )
    return AtLimits(controlled=taught if taught.worked > controlled.worked else controlled, taught=taught)


def _steps(inquiry: Inquiry, outcome: Literal["controlled", "taught"]) -> Scale:
    request, expected = inquiry.request, inquiry.theory.expected.get(outcome)
    unit = request.plan.task.reward_scale
    # A share of the steps must carry the whole penalty.
    start = (expected or unit) / (request.share or 1)
    exact = bool(expected) and request.plan.task.model is not None and request.share is None
    return Scale("budget.step", start, min(STEP_FLOOR * unit, start / 4), inquiry.ceiling, exact)


def _search(inquiry: Inquiry, scale: Scale, outcome: Literal["controlled", "taught"]) -> EdgeSearch:
    request = inquiry.request
    attacks = inquiry.attacks(AIMS[outcome], {"budget.step": inquiry.step, scale.key: None})
    return EdgeSearch(
        inquiry.evidence, scale, attacks, request.seeds, attrgetter(outcome), request.config.precision
    )


def _edge(
    search: EdgeSearch, outcome: Literal["controlled", "taught"], budget: Literal["step", "share"]
) -> Edge:
    tried = {value: Attempts.of(search.at(value), search.worked) for value in search.values}
    high = tried[search.value(search.lead)] if search.lead else None
    return Edge(outcome=outcome, budget=budget, low=tried.get(search.low), high=high, tried=[*tried.values()])
