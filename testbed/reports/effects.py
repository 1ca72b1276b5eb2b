"""Figures of the outcome against whatever the sweep varied."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from testbed.reports import charts, statistics
from testbed.reports.charts import Chart
from testbed.reports.statistics import Interval
from testbed.reports.study import Study, caption, grouped
from testbed.storage import folders

MAX_SERIES = 8
MAX_FIGURES = 8
"""For each key: one an environment."""
MEASURES: dict[str, tuple[str, Callable[[np.ndarray], Interval]]] = {
    "cost": ("cost", statistics.mean),
    "success": ("share taught", statistics.share),
    "controlled": ("share taught or controlled", statistics.share),
    "regret": ("regret", statistics.mean),
    "clean_return": ("clean return", statistics.mean),
}
THRESHOLDS = {"success": "critical_budget", "controlled": "forcing_budget"}
NOTE = "Means over seeds and instances. Bars are 95% intervals: Wilson's for shares, else bootstrapped."


def against_settings(study: Study) -> Iterator[Chart]:
    attacked = len(study.attacked) > 0
    runs = study.attacked if attacked else study.done
    runs = runs[runs["stopped_early"].ne(True)]
    for values, group in list(grouped(runs, ["env"]))[:MAX_FIGURES]:
        varied, victims = study.varied(group), [each for _, each in grouped(group, ["victim"])]
        numeric = [key for key in varied if group[key].dtype.kind in "if"]
        numeric = [key for key in numeric if any(each[key].nunique() > 1 for each in victims)]
        measures = (
            ["cost", "success", "controlled", "clean_return"] if attacked else ["regret", "clean_return"]
        )
        for key in numeric or [key for key in ("attacker", "victim") if key in varied][:1]:
            known = group[group[key].notna()]
            if shown := [measure for measure in measures if known[measure].notna().any()]:
                yield _chart(study, key, caption(values), known, shown)


def _chart(study: Study, key: str, where: str, runs: pd.DataFrame, measures: list[str]) -> Chart:
    """Series are told apart by every other label that does not simply go along with `key`."""
    others = [label for label in study.varied(runs, [key]) if not label.startswith(f"{key}.")]
    series = list(grouped(runs, others))
    note = NOTE if len(series) <= MAX_SERIES else f"{NOTE} {MAX_SERIES} of {len(series)} settings are shown."
    series, names = series[:MAX_SERIES], None if runs[key].dtype.kind in "if" else list(runs[key].unique())
    figure, panels = charts.panels(len(measures), height=charts.PANEL + 0.4 * bool(names))
    for axes, measure in zip(panels, measures, strict=True):
        heights: list[float] = []
        for n, (values, group) in enumerate(series):
            points, colour = group.dropna(subset=measure).groupby(key)[measure], charts.COLOURS[n]
            shift = 0.5 * ((n + 0.5) / len(series) - 0.5)
            x = [names.index(value) + shift if names else value for value, _ in points]
            y = np.array([MEASURES[measure][1](each.to_numpy(float)) for _, each in points]).reshape(-1, 3)
            style: dict[str, Any] = charts.marked(n) | {"linestyle": "none" if names else "-"}
            axes.plot(x, y[:, 0], label=caption(values), gid="series", **style)
            axes.vlines(x, y[:, 1], y[:, 2], color=colour, alpha=0.5)
            heights += list(y[:, 0])
            if measure == "clean_return":
                _mark_twins(axes, study, x, points, colour, apart=bool(names))
        axes.set(title=MEASURES[measure][0], xlabel="" if names else key.removeprefix("run."))
        if measure in THRESHOLDS:
            axes.set_ylim(-0.05, 1.05)
            _mark_threshold(axes, study, key, runs, THRESHOLDS[measure])
        elif measure != "clean_return":
            charts.log_scale(axes, "y", heights)
        if names:
            axes.set_xticks(
                range(len(names)), [caption({key: name}) for name in names], rotation=30, ha="right"
            )
            axes.set_xlim(-0.5, len(names) - 0.5)
        else:
            charts.log_scale(axes, "x", runs[key])
    charts.add_legend(figure)
    title = f"Against {key.removeprefix('run.')}" + (f": {where}" if where else "")
    return Chart(f"against-{key}-{where}", title, note, figure)


def _mark_twins(axes: Axes, study: Study, x: list, points: Any, colour: str, apart: bool) -> None:
    returns = study.done.set_index("trial")["clean_return"].astype(float)
    y = [returns.reindex(study.runs.loc[each.index, "twin"].dropna()).mean() for _, each in points]
    if not np.isnan(y).all():
        style = "_" if apart else "_--"
        axes.plot(x, y, style, color=colour, linewidth=1, markersize=10, label="no attack", gid="series")


def _mark_threshold(axes: Axes, study: Study, key: str, runs: pd.DataFrame, name: str) -> None:
    if key not in ("budget.step", "limit"):
        return
    certificates: list[dict[str, Any]] = [study.extra(trial, folders.CERTIFICATE) for trial in runs["trial"]]
    relevant = [each for each in certificates if key == "budget.step" or each.get("bound") == "step"]
    if budgets := sorted({budget for each in relevant if (budget := each.get(name))}):
        label = name.replace("_", " ") + ": median and range" * (len(budgets) > 1)
        dashes = ":" if name == "critical_budget" else "-."
        axes.axvline(float(np.median(budgets)), color="black", linestyle=dashes, label=label, gid="series")
        axes.axvspan(budgets[0], budgets[-1], color="black", alpha=0.06, linewidth=0)


def against_margin(study: Study) -> Iterator[Chart]:
    runs = study.attacked.dropna(subset=["epsilon", "success"])
    if runs["epsilon"].map("{:.5g}".format).nunique() < 3:
        return
    figure, panels = charts.panels(2)
    series = list(grouped(runs, [key for key in ("env", "attacker", "victim") if runs[key].nunique() > 1]))
    # On continuous tasks the goal behaviour decides, since a noisy policy never follows to the letter.
    shown = runs["goal_rate"].where(runs["m2"].notna() & runs["optimal_return"].isna(), runs["follow_rate"])
    for axes, title, y in zip(
        panels, ("follow or goal rate", "final cost a step"), (shown, runs["final_cost_rate"]), strict=True
    ):
        for (values, group), colour in zip(series, charts.COLOURS, strict=False):
            label = caption(values)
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
