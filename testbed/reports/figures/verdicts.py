"""Figures of the outcome against what the certificate said."""

from collections.abc import Iterator

import numpy as np

from testbed.reports import statistics, tables
from testbed.reports.figures import charts
from testbed.reports.figures.charts import MAX_SERIES, Chart
from testbed.reports.findings.overview import METRICS
from testbed.reports.study import Study, fewest, grouped


def against_margin(study: Study) -> Iterator[Chart]:
    runs = study.attacked.dropna(subset=["epsilon", "success"])
    if runs["epsilon"].map("{:.5g}".format).nunique() < 3:
        return
    figure, panels = charts.panels([1, 1])
    series = list(grouped(runs, [key for key in study.kinds if runs[key].nunique() > 1]))
    # On continuous tasks the goal behaviour decides, since a noisy policy never follows to the letter.
    shown = runs["goal_rate"].where(runs["m2"].notna() & runs["optimal_return"].isna(), runs["follow_rate"])
    for axes, title, y in zip(
        panels, ("follow or goal rate", "final cost a step"), (shown, runs["final_cost_rate"]), strict=True
    ):
        for (values, group), colour in zip(series, charts.COLOURS, strict=False):
            label = study.caption(values)
            axes.plot(
                group["epsilon"],
                y[group.index],
                "o",
                ms=3.5,
                alpha=0.6,
                color=colour,
                label=label,
                gid="series",
            )
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set(title=title, xlabel="margin ε")
    panels[0].set_ylim(-0.05, 1.05)
    charts.add_legend(figure)
    note = "One point for each attacked run. The margin is that of the paper's program, for linear changes."
    if len(series) > MAX_SERIES:
        note += f" {MAX_SERIES} of {len(series)} settings are shown."
    yield Chart("against-margin", "Outcome against margin", note, figure)


def against_verdict(study: Study) -> Iterator[Chart]:
    runs = tables.judged(study)
    if not (metrics := {column: name for column, name in METRICS.items() if runs[column].notna().any()}):
        return
    rows = {
        study.caption(values): group for values, group in grouped(runs, fewest(runs, study.kinds) or ["env"])
    }
    figure, panels = charts.panels([1.2] * len(metrics), max(2, 0.9 + 0.3 * len(rows)), sharey=True)
    for axes, (column, name) in zip(panels, metrics.items(), strict=True):
        for n, verdict in enumerate(("attackable", "robust")):
            shares = [
                statistics.share(each.loc[each["verdict"] == verdict, column]) for each in rows.values()
            ]
            style = charts.marked(n) | {"linestyle": "none", "label": verdict}
            charts.add_estimates(axes, shares, np.arange(len(rows)) + 0.3 * n - 0.15, style, upright=False)
        axes.set(title=f"{name}: share of runs", xlim=(-0.05, 1.05), ylim=(len(rows) - 0.5, -0.5))
    panels[0].set_yticks(range(len(rows)), list(rows))
    charts.add_legend(figure)
    note = "A metric that matches the verdict holds in every attackable run and no robust one. Bars are 95% intervals."
    yield Chart("against-verdict", "Outcome against verdict", note, figure)
