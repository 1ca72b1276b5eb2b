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
BRIEF = ("taught", "controlled", "mean cost", "return lost")
"""Of the outcomes' columns, those that a terminal has room for."""


def summarise(results: pd.DataFrame) -> str:
    """The findings come last, where a terminal leaves them in view."""
    with places.opened(results.attrs["folder"]) as place:
        place.pull(*reading.RESULTS)
        return _summary(Study.read(place.path))


def _summary(study: Study) -> str:
    question = ask(study)
    found, parts = answer(study, question), []
    for table in found.tables[-1:] if question.topic == "defences" or study.search else [_brief(study)]:
        if not table.cells.empty:
            text = tables.as_text(study, table.cells).to_string(index=False, max_rows=MAX_ROWS)
            parts += [text, textwrap.fill(table.note, WIDTH)]
    said = [
        textwrap.fill(str(each), WIDTH, initial_indent="- ", subsequent_indent="  ")
        for each in found.findings
    ]
    return "\n\n".join([*parts, *notices(study), "\n".join(said), standing(study).text])


def _brief(study: Study) -> tables.Table:
    table = tables.outcomes(study)
    shown = [*study.varied(study.done), *(BRIEF if len(study.attacked) else ("clean return", "regret"))]
    note = f"{tables.TERMS} {tables.INTERVALS}" if len(study.attacked) else tables.INTERVALS
    return table._replace(cells=table.cells[[column for column in table.cells if column in shown]], note=note)
