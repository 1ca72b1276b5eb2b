"""From a question to its answer."""

from collections.abc import Callable

from testbed.reports import tables
from testbed.reports.findings import best, budgets, contrasts, overview, words, worst_cases
from testbed.reports.findings.question import Comparison, Question
from testbed.reports.findings.words import Answer, Finding
from testbed.reports.study import Study, grouped

COMPARED: dict[str, Callable[[Comparison], Answer]] = {
    "best": best.answer,
    "budget": budgets.answer,
    "contrast": contrasts.answer,
    "growth": contrasts.growth,
}
WHOLE: dict[str, Callable[[Study], Answer]] = {
    "defences": worst_cases.answer,
    "time": overview.answer,
    "verdict": overview.verdicts,
}


def answer(study: Study, question: Question) -> Answer:
    if not len(study.done):
        return Answer([Finding("No run has finished.", "")], [])
    found = (
        COMPARED[question.topic](question.comparison) if question.comparison else WHOLE[question.topic](study)
    )
    findings = found.findings or overview.answer(study).findings
    if question.comparison and (missing := _missing(question.comparison)):
        findings = [*findings, Finding(f"No run has reached its end for {words.listed(missing)}.", "")]
    if question.topic != "defences":
        findings = findings + words.still_paying(study, study.attacked)
    shown = [*found.tables, tables.ranking(study)]
    return Answer(
        [_capitalised(each) for each in findings], [table for table in shown if not table.cells.empty]
    )


def _missing(comparison: Comparison) -> list[str]:
    """The groups, and unless a search stopped them the values, that the findings cannot speak of."""
    study, missing = comparison.study, []
    planned = study.planned
    for keys in (comparison.others, [] if study.search else [*comparison.others, comparison.key]):
        for values, group in grouped(planned, keys):
            if not group.index.isin(comparison.runs.index).any():
                missing.append(study.caption(values))
                planned = planned.drop(group.index)
    return missing


def _capitalised(finding: Finding) -> Finding:
    """Unless it starts with a name, which stays as the user wrote it."""
    ours = (
        "no ",
        "never ",
        "taught",
        "controlled",
        "regret ",
        "learned ",
        "did ",
        "nothing ",
        "only ",
        "the ",
    )
    lead = finding.lead
    return finding._replace(lead=lead[0].upper() + lead[1:]) if lead.startswith(ours) else finding
