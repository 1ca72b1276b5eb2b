"""`testbed report`."""

import base64
import warnings
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import matplotlib
from jinja2 import Environment, PackageLoader

from envs.errors import RunError
from testbed.reports import charts, curves, effects, grids, markup, tables
from testbed.reports.notices import notices
from testbed.reports.study import Study
from testbed.storage import folders
from testbed.sweeps.table import write_csv


def report(folder: str | Path) -> Path:
    """Writes `report.html`, which stands alone, and its figures and tables as files under `report/`."""
    study = Study.read(Path(folder).expanduser().absolute())
    try:
        _write(study)
    except OSError as error:
        raise RunError(f"cannot write the report to {study.folder}: {error.strerror or error}") from None
    return study.folder / "report.html"


def _write(study: Study) -> None:
    assets = study.folder / "report"
    assets.mkdir(exist_ok=True)
    for figure in assets.glob("[0-9][0-9]-*.p[nd][gf]"):
        figure.unlink()  # An earlier report may have numbered them otherwise.
    templates = Environment(loader=PackageLoader("testbed.reports", "."), autoescape=True, trim_blocks=True)
    page = templates.get_template("report.html.jinja").render(
        study=study,
        notices=list(notices(study)),
        tables=[_export_table(table, assets) for table in tables.all_tables(study)],
        figures=list(_export_figures(study, assets)),
    )
    folders.write_whole(study.folder / "report.html", page.encode())


def _export_figures(study: Study, assets: Path) -> Iterator[dict[str, Any]]:
    makers = (curves.over_time, effects.against_settings, effects.against_margin, grids.policies)
    with matplotlib.rc_context(charts.STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        for number, chart in enumerate(chain.from_iterable(make(study) for make in makers), 1):
            stem = f"{number:02}-{folders.slug(chart.name.replace(', ', '-')).strip('-')}"
            chart.figure.savefig(assets / f"{stem}.png")
            chart.figure.set_layout_engine("none")  # The layout stands, and working it out is the slow part.
            chart.figure.savefig(assets / f"{stem}.pdf")
            png = base64.b64encode((assets / f"{stem}.png").read_bytes()).decode()
            width = round(100 * chart.figure.get_figwidth())
            yield {"title": chart.title, "note": chart.note, "stem": stem, "png": png, "width": width}


def _export_table(table: tables.Table, assets: Path) -> tables.Table:
    text = tables.as_text(table.cells)
    write_csv(table.cells, assets / f"{table.name}.csv")
    (assets / f"{table.name}.md").write_text(markup.markdown(text), "utf-8")
    (assets / f"{table.name}.tex").write_text(markup.latex(text), "utf-8")
    return table._replace(cells=text)
