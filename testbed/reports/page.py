"""Findings, tables and figures as `report.html`, which stands alone, and as the files under `report/`."""

import base64
import io
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import pandas as pd
from jinja2 import Environment, PackageLoader

from envs.errors import InputError
from testbed.reports import markup, tables
from testbed.reports.figures import charts, gallery, policies
from testbed.reports.figures.charts import Chart
from testbed.reports.figures.reels import Reel, reels
from testbed.reports.findings.answers import answer
from testbed.reports.findings.question import Question
from testbed.reports.findings.words import Finding
from testbed.reports.notices import Standing, notices, standing
from testbed.reports.study import Study
from testbed.reports.tables import Table
from testbed.storage import folders
from testbed.storage.places import Place
from testbed.sweeps.table import write_csv

PAGE = "report.html"
ASSETS = "report"
SIGNATURE = b": reward-poisoning report</title>"
LINK = re.compile(rb'<a href="report/([\w.=,+-]+)">')


class Content(NamedTuple):
    name: str
    constants: str
    question: str
    findings: Sequence[Finding]
    standing: Standing
    tables: Sequence[tuple[Table, pd.DataFrame, bool]]
    """Each with its cells as text, and whether it is open on the page."""
    charts: Iterable[tuple[Chart, bool]]
    """Likewise. They are drawn as they are asked for, in the report's style."""
    notices: Sequence[str] = ()
    reels: Iterable[Reel] = ()
    tables_first: bool = False


def check_replaceable(place: Place) -> None:
    """Outside the folder of a run or a sweep, files of these names may be the user's own."""
    names = set(place.names() or [])
    taken = names & {PAGE, ASSETS} and not names & {folders.SWEEP, folders.CURVES, folders.AUDIT}
    if taken and SIGNATURE not in (place.read(PAGE) or b""):
        raise InputError(
            f"{place} has a {PAGE} or a {ASSETS}/ that is not the testbed's. Choose another --out"
        )


def of_study(study: Study, question: Question, run_code: bool) -> Content:
    found = answer(study, question)
    every = {
        table.name: table for table in (*found.tables, *tables.all_tables(study), *policies.choices(study))
    }
    opened = {table.name for table in found.tables}
    return Content(
        study.name,
        study.constants,
        study.question,
        found.findings,
        standing(study),
        [(table, tables.as_text(table.cells, study), name in opened) for name, table in every.items()],
        gallery.charts_of(study, question),
        list(notices(study)),
        reels(study, question, run_code),
        tables_first=question.topic == "defences",
    )


def write(content: Content, folder: Path) -> None:
    """Nothing is written until all is drawn. The files that the earlier page linked to are replaced."""
    figures = list(_figures(content.charts))
    templates = Environment(loader=PackageLoader("testbed.reports", "."), autoescape=True, trim_blocks=True)
    templates.filters["base64"] = lambda data: base64.b64encode(data).decode()
    shown = [table._asdict() | {"cells": text, "opens": opens} for table, text, opens in content.tables]
    page = templates.get_template("report.html.jinja").render(
        content._asdict(), tables=shown, figures=figures
    )
    assets = folder / ASSETS
    assets.mkdir(parents=True, exist_ok=True)
    for name in LINK.findall((folder / PAGE).read_bytes() if (folder / PAGE).exists() else b""):
        (assets / name.decode()).unlink(missing_ok=True)
    folders.write_whole(folder / PAGE, page.encode())
    for figure in figures:
        for kind in ("png", "pdf"):
            (assets / f"{figure['stem']}.{kind}").write_bytes(figure[kind])
    for table, text, _ in content.tables:
        write_csv(tables.as_numbers(table.cells), assets / f"{table.name}.csv")
        (assets / f"{table.name}.md").write_text(markup.markdown(text), "utf-8")
        (assets / f"{table.name}.tex").write_text(markup.latex(text), "utf-8")
    (assets / "findings.md").write_text(
        markup.bullets([*map(str, content.findings), content.standing.text]), "utf-8"
    )


def _figures(drawn: Iterable[tuple[Chart, bool]]) -> Iterator[dict[str, Any]]:
    with matplotlib.rc_context(charts.STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        for number, (chart, opens) in enumerate(drawn, 1):
            png, pdf = io.BytesIO(), io.BytesIO()
            chart.figure.savefig(png, format="png")
            chart.figure.set_layout_engine("none")  # The layout stands, and working it out is the slow part.
            chart.figure.savefig(pdf, format="pdf")
            yield {
                "title": chart.title,
                "note": chart.note,
                "opens": opens,
                "stem": f"{number:02}-{folders.slug(chart.name.replace(', ', '-')).strip('-')}",
                "png": png.getvalue(),
                "pdf": pdf.getvalue(),
                "width": round(100 * chart.figure.get_figwidth()),
            }
