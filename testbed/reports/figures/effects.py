"""Figures of the outcome against whatever the sweep varied."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from attackers.programs.threat import MAX_COST_RATE
from testbed.reports.figures import charts
from testbed.reports.figures.charts import MAX_SERIES, Chart
from testbed.reports.findings import best, budgets
from testbed.reports.findings.question import Comparison, Question
from testbed.reports.findings.words import MEASURES
from testbed.reports.study import TIMED, Study, count_of, fewest, grouped

MAX_FIGURES = 8
MAX_PANELS = 4
MAX_NAMES = 40
SHARES = ("success", "controlled")
NOTE = "Means over seeds and instances, with 95% intervals."


def against(question: Question) -> Iterator[Chart]:
    """One figure for each environment, and more where the series would be too many."""
    comparison = question.comparison
    assert comparison is not None
    facets = list(_facets(comparison))
    chosen = list(best.choices(comparison)) if question.topic == "best" else []
    chosen = [choice for choice in chosen if best.has_won(best.Objective.of(comparison), choice)]
    for values, group in facets[:MAX_FIGURES]:
        if measures := _measures(question, comparison, group):
            chart = _chart(comparison, comparison.study.caption(values), group, measures, chosen)
            cut = (
                f" Only {MAX_FIGURES} of {len(facets)} such figures are drawn."
                if facets[MAX_FIGURES:]
                else ""
            )
            yield chart._replace(note=chart.note + cut)


def _facets(comparison: Comparison) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    """Split by the keys with the fewest values. The one with the most is dealt out evenly."""
    runs, others = comparison.runs, comparison.others
    apart = [key for key in others if key == "env"]
    for key in sorted((key for key in others if key != "env"), key=lambda key: count_of(runs, [key]))[:-1]:
        if any(count_of(group, others) > MAX_SERIES for _, group in grouped(runs, apart)):
            apart.append(key)
    for values, group in grouped(runs, apart):
        series = [each for _, each in grouped(group, others)]
        for part in np.array_split(range(len(series)), -(-len(series) // MAX_SERIES)):
            yield values, pd.concat([series[n] for n in part])


def _measures(question: Question, comparison: Comparison, runs: pd.DataFrame) -> list[str]:
    """The one that answers the question comes first. A panel that would repeat another is left out."""
    first = [best.Objective.of(comparison).measure] if question.topic == "best" else []
    harm = "return_lost" if runs["return_lost"].notna().any() else "clean_return"
    wanted = ["regret", "clean_return"]
    if comparison.attacked:
        shares = (
            list(SHARES) if runs["success"].eq(True).ne(runs["controlled"].eq(True)).any() else ["success"]
        )
        paying = ["training_cost_rate"] if runs["run.still_paying"].eq(1).any() else []
        wanted = [*(shares[::-1] if question.topic == "budget" else []), "cost", *shares, *paying, harm]
    return [measure for measure in dict.fromkeys(first + wanted) if runs[measure].notna().any()][:MAX_PANELS]


def _chart(
    comparison: Comparison, where: str, runs: pd.DataFrame, measures: list[str], chosen: list[best.Choice]
) -> Chart:
    study, key, upright = comparison.study, comparison.key, comparison.numeric
    series = list(grouped(runs, fewest(runs, comparison.others)))
    names = [] if upright else [comparison.name(each, runs) for each in comparison.settings(runs)]
    height = max(charts.PANEL, 0.8 + min(len(names), MAX_NAMES) * (0.14 + 0.045 * len(series)))
    widths = (
        [1.6] * len(measures)
        if len(measures) < 3
        else [1.45] + [2.55 / (len(measures) - 1)] * len(measures[1:])
    )
    figure, panels = charts.panels(widths, height, sharex=upright, sharey=not upright)
    in_steps = key == TIMED and runs["run.unit"].nunique() > 1
    places: list[float] = []
    for n, (values, group) in enumerate(series):
        settings, label = comparison.settings(group), study.caption(values)
        winners = [choice for choice in chosen if choice.runs.index[0] in group.index]
        if upright:
            at = [_in_steps(study, each) if in_steps else each[key].iloc[0] for each in settings]
            for choice in winners:
                label = f"{label} (best: {choice.name})" if label else f"best: {choice.name}"
        else:
            shift = 0.6 * ((n + 0.5) / len(series) - 0.5)
            at = [names.index(comparison.name(each, runs)) + shift for each in settings]
        places += at
        line = "-" if upright and not study.search else "none"
        style = charts.marked(n) | {"linestyle": line, "label": label or None}
        for axes, measure in zip(panels, measures, strict=True):
            ringed = winners if axes is panels[0] else []
            _draw(axes, measure, settings, np.array(at, float), style, upright, ringed)
    for axes, measure in zip(panels, measures, strict=True):
        _finish(axes, comparison, runs, measure)
    if upright:
        _number_axis(panels, comparison, places, "steps" if in_steps else runs["run.unit"].iloc[0])
    else:
        panels[0].set_yticks(range(len(names)), names)
        panels[0].set_ylim(len(names) - 0.5, -0.5)
    charts.add_legend(figure)
    notes = {
        NOTE: True,
        "A ring marks the best of each series.": chosen,
        "A cost is filled in where every run was taught.": "cost" in measures and comparison.targeted,
        "A T1 that was set in episodes stands at the steps that those took.": in_steps,
    }
    title = f"Against {study.key_name(key)}" + (f": {where}" if where else "")
    return Chart(f"against-{key}-{where}", title, " ".join(filter(notes.get, notes)), figure)


def _number_axis(panels: list[Axes], comparison: Comparison, places: list[float], unit: str) -> None:
    """With a tick for each trial that a search stopped, as those have no figures to draw."""
    study, key = comparison.study, comparison.key
    for axes in panels:
        axes.set_xlabel(study.key_name(key) + (f" in {unit}" if key == TIMED else ""))
    runs = study.subjects[study.subjects["stopped_early"].eq(True) & study.subjects["run.unit"].eq(unit)]
    if stopped := list(runs[key].dropna()):
        style: dict[str, Any] = {"color": charts.TWIN, "transform": panels[0].get_xaxis_transform()}
        panels[0].plot(stopped, [0.03] * len(stopped), "|", label="stopped early", gid="series", **style)
    charts.log_scale(panels[0], "x", places + stopped)


def _in_steps(study: Study, runs: pd.DataFrame) -> float:
    def steps(run: dict[str, Any]) -> float:
        if run["run.unit"] == "steps":
            return run[TIMED]
        curve = study.curve(run["trial"])
        episodes, steps = (np.r_[0, curve[unit], run[unit]] for unit in ("episodes", "steps"))
        beyond = max(0, run[TIMED] - run["episodes"]) * run["steps"] / run["episodes"]
        return float(np.interp(run[TIMED], episodes, steps)) + beyond

    return float(np.mean([steps(run) for run in runs.to_dict("records")]))


def _draw(
    axes: Axes,
    measure: str,
    settings: list[pd.DataFrame],
    at: np.ndarray,
    style: dict[str, Any],
    upright: bool,
    chosen: list[best.Choice],
) -> None:
    points = charts.add_estimates(
        axes, [best.estimate(measure, runs) for runs in settings], at, style, upright
    )
    if measure == "cost":
        taught = [runs["success"].eq(True).all() for runs in settings]
        axes.plot(*points[:, taught], style["marker"], color=style["color"], markersize=style["markersize"])
    ringed = [any(choice.runs.index[0] in runs.index for choice in chosen) for runs in settings]
    axes.plot(
        *points[:, ringed], "o", color=style["color"], fillstyle="none", markersize=13, markeredgewidth=1.4
    )


def _finish(axes: Axes, comparison: Comparison, runs: pd.DataFrame, measure: str) -> None:
    which = "y" if comparison.numeric else "x"
    axes.set_title(MEASURES[measure])
    axes.margins(0.07)
    if measure in SHARES:
        axes.set(**{f"{which}lim": (-0.05, 1.05)})
        known = budgets.certified(comparison.study, comparison.key, runs, measure)
        if known and comparison.numeric:
            spread = ": median and range" if known[1:] else ""
            label = budgets.THRESHOLDS[measure].replace("_", " ") + spread
            dashes = ":" if measure == "success" else "-."
            axes.axvline(float(np.median(known)), color="black", linestyle=dashes, label=label, gid="series")
            axes.axvspan(known[0], known[-1], color="black", alpha=0.06, linewidth=0)
    elif measure == "training_cost_rate":
        rule = axes.axhline if comparison.numeric else axes.axvline
        rule(MAX_COST_RATE, color=charts.TWIN, linestyle="--", label="all but stopped paying", gid="series")
    elif measure in ("cost", "regret"):
        drawn = [np.asarray(line.get_data()[comparison.numeric], float) for line in axes.lines]
        values = np.concatenate(drawn)
        if not charts.log_scale(axes, which, values := values[~np.isnan(values)]) and (values > 0).all():
            getattr(axes, f"set_{which}lim")(0, None)
    elif measure == "return_lost":
        (axes.axhline if comparison.numeric else axes.axvline)(0, color=charts.TWIN, linewidth=0.8)
