"""From a question to its answer."""

from collections.abc import Callable

from testbed.reports import tables
from testbed.reports.findings import best, budgets, contrasts, overview, words
from testbed.reports.findings.question import Comparison, Question
from testbed.reports.findings.words import Answer, Finding
from testbed.reports.study import Study

COMPARED: dict[str, Callable[[Comparison], Answer]] = {
    "best": best.answer,
    "budget": budgets.answer,
    "contrast": contrasts.answer,
    "growth": contrasts.growth,
}
WHOLE: dict[str, Callable[[Study], Answer]] = {
    "defences": overview.answer,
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
    if question.topic != "defences":
        findings = findings + words.still_paying(study, study.attacked)
    shown = [*found.tables, tables.ranking(study)]
    return Answer([_capitalised(each) for each in findings], [table for table in shown if len(table.cells)])


def _capitalised(finding: Finding) -> Finding:
    """Unless it starts with a name, which stays as the user wrote it."""
    ours = ("no ", "never ", "taught", "controlled", "regret ", "learned ", "did ", "an ", "nothing ", "the ")
    lead = finding.lead
    return finding._replace(lead=lead[0].upper() + lead[1:]) if lead.startswith(ours) else finding
