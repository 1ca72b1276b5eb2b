"""An audit's tables. Their cells are text or numbers."""

from collections.abc import Iterator
from typing import Any

from testbed.accounting.judge import MIN_GAP_CLOSED
from testbed.audits.answers import Advice, Answers, Attempts, Certified, Edge
from testbed.reports.audit import wording
from testbed.reports.tables import Table, from_rows

BASES = {"exact": "certified", "estimated": "certified from samples", "witness": "certified from samples"}
BUDGETS = {"step": "change to one reward", "share": "share of the steps"}
LEARNED = (
    f"To learn is to close {MIN_GAP_CLOSED:.0%} of the gap from random play to the best return, if known."
)
BEATEN = "An attack works if the victim is controlled, or does not learn its own task."


def leading(answers: Answers) -> Iterator[Table]:
    """Those that the terminal shows too."""
    if answers.edges:
        yield _edges(answers)
    if answers.harms:
        yield _harms(answers)
    if answers.advice:
        yield from _advice(answers.advice)


def further(answers: Answers) -> Iterator[Table]:
    for edge in answers.edges:
        rows = (
            {BUDGETS[edge.budget]: getattr(each, edge.budget), **_outcome(each, edge.outcome)}
            for each in edge.tried
        )
        note = "The search spends its runs near the edge. `runs/results.csv` has each one."
        title = f"The search for {edge.outcome}, by the {BUDGETS[edge.budget]}"
        yield Table(f"search-{edge.budget}-{edge.outcome}", title, note, from_rows(rows))


def _outcome(attempts: Attempts, worked: str) -> dict[str, Any]:
    return {
        worked: f"{attempts.worked} of {attempts.runs}",
        "strongest attacker": attempts.strongest,
        "clean return": attempts.clean_return,
        "with no attack": attempts.twin_return,
    }


def _edges(answers: Answers) -> Table:
    certified = answers.certified

    def row(edge: Edge) -> dict[str, Any]:
        tried = edge.low and wording.amount(edge.budget, getattr(edge.low, edge.budget))
        measured = wording.span(edge.budget, edge.between) if edge.high else f"not found up to {tried}"
        cells = {"the least": BUDGETS[edge.budget], "at which it is": edge.outcome, "measured": measured}
        if certified and _covers(certified, edge):
            cells[BASES[certified.basis]] = wording.span(
                "step", getattr(certified, f"{edge.outcome}_between")
            )
        return cells

    notes = [
        "Controlled: the victim follows the target while the attacker pays. Taught: the cost has also died away.",
        "Measured: no run worked at the lower end, and one did at the upper.",
    ]
    if certified:
        notes += [
            "The certificate is for a learner that finds the best policy, with no defence.",
            *certified.notes,
        ]
    if certified and any(_below(edge, certified) for edge in answers.edges):
        notes.append(
            "A real one can give in to less: it may miss a way out, and need not follow in every episode."
        )
    notes += filter(None, [answers.sampling])
    return Table("edges", "How much it takes", " ".join(notes), from_rows(map(row, answers.edges)))


def _covers(certified: Certified, edge: Edge) -> bool:
    return edge.budget == "step" and (certified.basis, edge.outcome) != ("witness", "controlled")


def _below(edge: Edge, certified: Certified) -> bool:
    """Whether a run worked with less than the certificate asks for."""
    expected = getattr(certified, f"{edge.outcome}_between")
    return (
        _covers(certified, edge)
        and edge.between is not None
        and (expected is None or edge.between[1] < expected[0])
    )


def _harms(answers: Answers) -> Table:
    rows = (
        {
            "step": harm.measured.step,
            "share": harm.measured.share and wording.percent(harm.measured.share),
            **_outcome(harm.measured, "did not learn"),
            "forceable": harm.planned_return,
            "bound": harm.return_bound,
        }
        for harm in answers.harms
    )
    note = (
        "The clean return is the mean over the seeds, under the attacker that did the most harm on the first. "
        + LEARNED
    )
    if any(harm.return_bound is not None for harm in answers.harms):
        note += (
            " Forceable: the return of the most harmful policy that was found to be forceable in the model. Bound: no"
            " fixed changes leave a learner that finds the best policy with less. A real learner can do worse."
        )
    note = f"{note} {answers.sampling or ''}".strip()
    return Table("harm", "The worst clean return", note, from_rows(rows))


def _advice(advice: Advice) -> Iterator[Table]:
    against = wording.limits(advice.against)
    if advice.protection:
        aimed = any(guard.follow_share is not None for guard in advice.protection.rewards)
        rows = (
            {
                "protect": guard.words,
                "forcing budget": _budget(guard.forcing_budget) if aimed else None,
                "critical budget": _budget(guard.critical_budget) if aimed else None,
                "follows the target": None
                if guard.follow_share is None
                else wording.percent(guard.follow_share),
                "clean return": guard.clean_return,
            }
            for guard in advice.protection.rewards
        )
        note = f"In the model, once that reward and those above it are protected. The attacker has {against}."
        yield Table("protection", "Rewards to protect", note, from_rows(rows))
    defences = (
        {
            "defence": each.defence,
            "verifies": each.verified_share and wording.percent(each.verified_share),
            **_outcome(each.rerun, "attacks that worked"),
            "alarms": f"{each.rerun.alarms} of {each.rerun.runs}",
            "with the largest changes": each.unlimited
            and f"{each.unlimited.worked} of {each.unlimited.runs}",
        }
        for each in advice.defences
    )
    note = f"With {against}, on one seed, by the attacker that was found and those that know the defence. {BEATEN}"
    yield Table("defences", "Under each defence", note, from_rows(defences))


def _budget(value: float | None) -> float | str:
    return "none is enough" if value is None else value
