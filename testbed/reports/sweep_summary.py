"""A sweep's closing summary."""

import textwrap

import pandas as pd

from testbed.reports import reading, tables
from testbed.reports.findings.answers import answer
from testbed.reports.findings.question import ask
from testbed.reports.notices import notices, standing
from testbed.reports.study import Study
from testbed.storage import places

MAX_ROWS = 60
WIDTH = 110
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
    said = [
        textwrap.fill(str(each), WIDTH, initial_indent="- ", subsequent_indent="  ")
        for each in found.findings
    ]
    parts = [_text(study, table) for table in shown if not table.cells.empty]
    return "\n\n".join([*parts, *notices(study), "\n".join(said), standing(study).text])


def _text(study: Study, table: tables.Table) -> str:
    cells, note = table.cells, table.note
    if table.name in BRIEF:
        measures = BRIEF[table.name] if len(study.attacked) else ("clean return", "regret")
        shown = {*study.varied(study.done), *measures}
        cells = cells[[column for column in cells if column in shown]]
        note = f"{tables.TERMS} {tables.INTERVALS}" if table.name == "outcomes" else note
    text = tables.as_text(study, cells).to_string(index=False, max_rows=MAX_ROWS)
    return f"{text}\n\n{textwrap.fill(note, WIDTH)}"
