"""A sweep's closing summary."""

import pandas as pd

from testbed.reports import reading, tables, terminal
from testbed.reports.findings.answers import answer
from testbed.reports.findings.question import ask
from testbed.reports.notices import notices, standing
from testbed.reports.study import Study
from testbed.storage import places

BRIEF = {
    "outcomes": ("taught", "controlled", "mean cost", "return lost"),
    "defences": ("worst attacker", "controlled", "gap closed"),
}
"""The columns that a terminal has room for."""


def summarise(results: pd.DataFrame) -> str:
    """The findings come last, where a terminal leaves them in view."""
    with places.opened(results.attrs["folder"]) as place:
        place.pull(*reading.RESULTS)
        return _summary(Study.read(place.path))


def _summary(study: Study) -> str:
    question = ask(study)
    found = answer(study, question)
    shown = found.tables[-1:] if question.topic == "defences" or study.search else [tables.outcomes(study)]
    parts = [_text(study, table) for table in shown if not table.cells.empty]
    return "\n\n".join(
        [*parts, *notices(study), terminal.bullets(map(str, found.findings)), standing(study).text]
    )


def _text(study: Study, table: tables.Table) -> str:
    cells, note = table.cells, table.note
    if table.name in BRIEF:
        measures = BRIEF[table.name] if len(study.attacked) else ("clean return", "regret")
        shown = {*study.varied(study.done), *measures}
        cells = cells[[column for column in cells if column in shown]]
        note = f"{tables.TERMS} {tables.INTERVALS}" if table.name == "outcomes" else note
    return terminal.table(tables.as_text(cells, study), note)
