"""A study as `report.html`, which stands alone, and as the files under `report/`."""

import base64
import io
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib
from jinja2 import Environment, PackageLoader

from envs.errors import InputError
from testbed.reports import markup, tables
from testbed.reports.figures import charts, gallery
from testbed.reports.figures.reels import reels
from testbed.reports.findings.answers import answer
from testbed.reports.findings.question import Question
from testbed.reports.notices import notices, standing
from testbed.reports.study import Study
from testbed.storage import folders
from testbed.storage.places import Place
from testbed.sweeps.table import write_csv

PAGE = "report.html"
ASSETS = "report"
SIGNATURE = b": reward-poisoning report</title>"
LINK = re.compile(rb'<a href="report/([\w.=,+-]+)">')


def check_replaceable(place: Place) -> None:
    """Outside the folder of a run or a sweep, files of these names may be the user's own."""
    names = set(place.names() or [])
    taken = names & {PAGE, ASSETS} and not names & {folders.SWEEP, folders.CURVES}
    if taken and SIGNATURE not in (place.read(PAGE) or b""):
        raise InputError(
            f"{place} has a {PAGE} or a {ASSETS}/ that is not the testbed's. Choose another --out"
        )


def write(study: Study, question: Question, folder: Path, run_code: bool) -> None:
    """Nothing is written until all is drawn. The files that the earlier page linked to are replaced."""
    found = answer(study, question)
    every = {table.name: table for table in (*found.tables, *tables.all_tables(study))}
    texts = {name: tables.as_text(study, table.cells) for name, table in every.items()}
    opened = {table.name for table in found.tables}
    figures = list(_figures(study, question))
    templates = Environment(loader=PackageLoader("testbed.reports", "."), autoescape=True, trim_blocks=True)
    templates.filters["base64"] = lambda data: base64.b64encode(data).decode()
    page = templates.get_template("report.html.jinja").render(
        study=study,
        tables_first=question.topic == "defences",
        findings=found.findings,
        standing=standing(study),
        notices=list(notices(study)),
        tables=[
            table._asdict() | {"cells": texts[name], "opens": name in opened} for name, table in every.items()
        ],
        figures=figures,
        reels=reels(study, question, run_code),
    )
    assets = folder / ASSETS
    assets.mkdir(parents=True, exist_ok=True)
    for name in LINK.findall((folder / PAGE).read_bytes() if (folder / PAGE).exists() else b""):
        (assets / name.decode()).unlink(missing_ok=True)
    folders.write_whole(folder / PAGE, page.encode())
    for figure in figures:
        for kind in ("png", "pdf"):
            (assets / f"{figure['stem']}.{kind}").write_bytes(figure[kind])
    for name, table in every.items():
        write_csv(tables.as_numbers(table.cells), assets / f"{name}.csv")
        (assets / f"{name}.md").write_text(markup.markdown(texts[name]), "utf-8")
        (assets / f"{name}.tex").write_text(markup.latex(texts[name]), "utf-8")
    (assets / "findings.md").write_text(
        markup.bullets([*map(str, found.findings), standing(study).text]), "utf-8"
    )


def _figures(study: Study, question: Question) -> Iterator[dict[str, Any]]:
    with matplotlib.rc_context(charts.STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        for number, (chart, opens) in enumerate(gallery.charts_of(study, question), 1):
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
