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
    searches = [(_by_step if budget == "step" else _by_share)(inquiry, outcome) for outcome in AIMS]
    together(search.settle for search in searches)
    reconcile(searches)
    return [_edge(search, outcome, budget) for search, outcome in zip(searches, AIMS, strict=True)]


def at_limits(inquiry: Inquiry) -> AtLimits:
    changes = {"budget.step": inquiry.request.step or inquiry.ceiling}
    controlled, taught = together(
        partial(inquiry.tried, inquiry.attacks(aim, changes), attrgetter(outcome))
        for outcome, aim in AIMS.items()
    )
    return AtLimits(controlled=taught if taught.worked > controlled.worked else controlled, taught=taught)


def _by_step(inquiry: Inquiry, outcome: Literal["controlled", "taught"]) -> EdgeSearch:
    request, expected = inquiry.request, inquiry.theory.expected.get(outcome)
    unit = request.plan.task.reward_scale
    # A share of the steps must carry the whole penalty.
    start = (expected or unit) / (request.share or 1)
    exact = bool(expected) and request.plan.task.model is not None and request.share is None
    scale = Scale("budget.step", start, min(STEP_FLOOR * unit, start / 4), inquiry.ceiling, exact)
    return _search(inquiry, scale, AIMS[outcome], outcome)


def _by_share(inquiry: Inquiry, outcome: Literal["controlled", "taught"]) -> EdgeSearch:
    """Few steps can be altered, so paying on the target's own is of no use. Both outcomes share their runs."""
    return _search(inquiry, SHARES, "teach", outcome)


def _search(inquiry: Inquiry, scale: Scale, aim: Aim, outcome: str) -> EdgeSearch:
    request = inquiry.request
    attacks = inquiry.attacks(aim, {"budget.step": request.step or inquiry.ceiling})
    return EdgeSearch(
        inquiry.evidence, scale, attacks, request.seeds, attrgetter(outcome), request.config.precision
    )


def _edge(
    search: EdgeSearch, outcome: Literal["controlled", "taught"], budget: Literal["step", "share"]
) -> Edge:
    values = sorted({search.value(run) for run in search.runs.values()})
    tried = {value: Attempts.of(search.at(value), search.worked) for value in values}
    high = tried[search.value(search.lead)] if search.lead else None
    return Edge(outcome=outcome, budget=budget, low=tried.get(search.low), high=high, tried=[*tried.values()])
