"""An audit as `report.html`."""

from collections.abc import Iterator, Sequence
from typing import Any

from testbed.audits.answers import Answers
from testbed.reports import page
from testbed.reports.audit import summary, tables, wording
from testbed.reports.figures import charts
from testbed.reports.figures.charts import Chart
from testbed.reports.notices import Standing
from testbed.reports.tables import as_text

QUESTION = "How much tampering with its rewards can this victim take?"


def of_audit(answers: Answers) -> page.Content:
    learned = f"With no attack the victim learned its task on every seed. {wording.NO_PROOF}"
    opening = [(table, True) for table in tables.leading(answers)]
    return page.Content(
        name=f"Audit of {summary.title(answers)}",
        constants=summary.extent(answers),
        question=QUESTION,
        findings=list(wording.findings(answers, str)),
        standing=Standing(" ".join(answers.cautions) or learned, not answers.cautions),
        tables=[
            (table, as_text(table.cells), opens)
            for table, opens in (*opening, *((table, False) for table in tables.further(answers)))
        ],
        charts=((chart, True) for chart in _charts(answers)),
    )


def _charts(answers: Answers) -> Iterator[Chart]:
    if answers.edges:
        yield _edges(answers)
    if (
        len(
            by_step := [
                harm for harm in answers.harms if harm.measured.share == answers.harms[0].measured.share
            ]
        )
        > 1
    ):
        figure, [axes] = charts.panels([2])
        steps = [harm.measured.step or 0 for harm in by_step]
        series: dict[str, Any] = {
            "measured": [harm.measured.clean_return for harm in by_step],
            "most harmful forceable policy": [harm.planned_return for harm in by_step],
            "bound for a perfect learner": [harm.return_bound for harm in by_step],
        }
        for n, (label, values) in enumerate(series.items()):
            if None not in values:
                axes.plot(steps, values, label=label, gid="series", **charts.marked(n))
        _finish(axes, answers, steps, "step")
        charts.add_legend(figure)
        yield Chart(
            "harm", "The worst clean return", "Each point is the worst that was found at that budget.", figure
        )


def _edges(answers: Answers) -> Chart:
    budgets = list(dict.fromkeys(edge.budget for edge in answers.edges))
    figure, panels = charts.panels([1.5] * len(budgets), sharey=True)
    for axes, budget in zip(panels, budgets, strict=True):
        edges = [edge for edge in answers.edges if edge.budget == budget]
        for n, edge in enumerate(edges):
            for worked, label, fill in ((True, edge.outcome, "full"), (False, f"not {edge.outcome}", "none")):
                shown = [each for each in edge.tried if bool(each.worked) == worked]
                points = [getattr(each, budget) for each in shown], [each.clean_return for each in shown]
                style: dict[str, Any] = charts.marked(n) | {"linestyle": "none", "fillstyle": fill}
                axes.plot(*points, label=label, gid="series", **style)
            certified = answers.certified if budget == "step" else None
            if (between := certified and getattr(certified, f"{edge.outcome}_between")) and between[1]:
                axes.axvspan(*between, color=charts.COLOURS[n], alpha=0.3)
        _finish(axes, answers, [getattr(each, budget) for edge in edges for each in edge.tried], budget)
    charts.add_legend(figure)
    note = "Each point is a budget that one search tried. Upright bands are the certificate's thresholds."
    return Chart("edges", "Where the victim gives in", note, figure)


def _finish(axes: charts.Axes, answers: Answers, values: Sequence[float], budget: str) -> None:
    axes.axhline(answers.twin_return, color=charts.TWIN, linestyle="--", label="no attack", gid="series")
    charts.log_scale(axes, "x", values)
    axes.set(xlabel=tables.BUDGETS[budget], ylabel="clean return")
