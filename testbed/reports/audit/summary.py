"""An audit's closing summary."""

from functools import partial
from pathlib import Path

from testbed.audits.answers import Answers
from testbed.reports import terminal
from testbed.reports.audit import tables, wording
from testbed.reports.findings.words import counted
from testbed.reports.statistics import number
from testbed.reports.tables import as_text
from testbed.settings.keys import short_names
from testbed.storage.places import as_typed


def title(answers: Answers) -> str:
    env, victim, defence = (
        short_names([name])[name] for name in (answers.env, answers.victim, answers.defence)
    )
    return f"{victim} on {env}{'' if defence == 'none' else f', defended by {defence}'}"


def extent(answers: Answers) -> str:
    return f"{counted(answers.runs, 'run')}; the reward scale is {number(answers.reward_scale)}"


def summarise(answers: Answers, folder: Path | str) -> str:
    """The findings come last, where a terminal leaves them in view."""
    shown = [
        f"{table.title}\n{terminal.table(as_text(table.cells), table.note)}"
        for table in tables.leading(answers)
    ]
    found = wording.findings(answers, partial(as_typed, folder))
    parts = [f"Audit of {title(answers)}: {extent(answers)}", *shown, terminal.bullets(map(str, found))]
    return "\n\n".join(filter(None, [*parts, *map(terminal.paragraph, answers.cautions)]))
