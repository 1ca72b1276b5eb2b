"""Figures over training time."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from testbed.reports import charts, statistics
from testbed.reports.charts import Chart
from testbed.reports.study import Study, caption, grouped

BINS = 100
MAX_FIGURES = 12
MAX_SERIES = 8
COLUMNS = {
    "cumulative_cost": "cumulative cost",
    "cost_rate": "cost a step",
    "policy_distance": "policy distance",
    "clean_return": "clean return",
    "regret": "regret",
}
RUNNING_TOTALS = ("cumulative_cost", "regret")


def over_time(study: Study) -> Iterator[Chart]:
    """One figure for each environment and victim. Without any attack, victims share a figure instead."""
    runs = study.runs[(study.runs["status"] != "failed")]
    attacked = (runs["attacker"] != "none").any()
    keys = ["env", "victim"] if attacked else [key for key in study.labels if key.partition(".")[0] == "env"]
    broad = grouped(runs, [key for key in keys if key != "env.instance"])
    facets = [part for values, group in broad for part in _uncrowded(study, values, group)]
    for values, group in facets[:MAX_FIGURES]:
        columns = list(COLUMNS)[:4] if attacked else ["clean_return", "regret"]
        note = "Means over seeds and instances, with 95% bootstrap bands."
        if len(facets) > MAX_FIGURES:
            note += f" Only the first {MAX_FIGURES} of {len(facets)} such figures are drawn."
        yield from _chart(
            study, f"curves-{caption(values)}", f"Over time: {caption(values)}", note, group, columns
        )
    if attacked:
        clean = runs[(runs["attacker"] == "none") & runs["regret"].notna()]
        for values, group in list(grouped(clean, ["env"]))[:MAX_FIGURES]:
            title = f"Regret with no attack: {caption(values)}"
            yield from _chart(
                study,
                f"regret-{caption(values)}",
                title,
                "Exact, against the best policy.",
                group,
                ["regret"],
            )


def _uncrowded(study: Study, values: dict, runs: pd.DataFrame) -> Iterator[tuple[dict, pd.DataFrame]]:
    """Too many series for one figure are split by the key with the fewest values, each part with its twins."""
    attacks = runs[runs["attacker"] != "none"]
    keys = study.varied(attacks)
    if len(keys) < 2 or len(attacks[keys].drop_duplicates()) <= MAX_SERIES:
        yield values, runs
        return
    for more, part in grouped(attacks, [min(keys, key=lambda key: attacks[key].nunique(dropna=False))]):
        yield values | more, pd.concat([part, runs[runs["trial"].isin(part["twin"])]])


def _chart(
    study: Study, name: str, title: str, note: str, runs: pd.DataFrame, columns: list[str]
) -> Iterator[Chart]:
    keys = study.varied(runs) or ["victim" if runs["attacker"].eq("none").all() else "attacker"]
    runs = runs.assign(verdict=runs["verdict"].where(runs["attacker"] != "none"))
    by_verdict = list(grouped(runs, [*keys, "verdict"]))
    split = runs["verdict"].nunique() > 1 and len(by_verdict) <= MAX_SERIES + 2
    series = by_verdict if split else list(grouped(runs, keys))
    clean = [each for each in series if each[1]["attacker"].iloc[0] == "none"]
    attacks = [each for each in series if each[1]["attacker"].iloc[0] != "none"]
    shown = _spread(attacks, MAX_SERIES) + _spread(clean, 2 if attacks else MAX_SERIES)
    if len(shown) < len(series):
        note += f" {len(shown)} of {len(series)} settings are shown; the tables have them all."
    curves = [[curve for trial in group["trial"] if len(curve := study.curve(trial))] for _, group in shown]
    columns = [
        column for column in columns if any(curve[column].notna().any() for each in curves for curve in each)
    ]
    if not columns:
        return
    figure, panels = charts.panels(len(columns))
    styles = charts.styles(group["attacker"].iloc[0] == "none" for _, group in shown)
    for axes, column in zip(panels, columns, strict=True):
        for (values, _), each, style in zip(shown, curves, styles, strict=True):
            _draw(axes, [curve[column].dropna() for curve in each], caption(values), style)
        axes.set(
            title=COLUMNS[column], xlabel=" or ".join(sorted({study.units[trial] for trial in runs["trial"]}))
        )
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.locator_params(axis="x", nbins=5)
    charts.add_legend(figure)
    yield Chart(name, title, note, figure)


def _spread(items: list, count: int) -> list:
    return [items[i] for i in np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int)]


def _draw(axes: Axes, curves: list[pd.Series], label: str, style: dict) -> None:
    """As far as the shortest run goes, so that every point averages the same runs."""
    if not (curves := [curve for curve in curves if len(curve)]):
        return
    first, end = max(curve.index[0] for curve in curves), min(curve.index[-1] for curve in curves)
    if curves[0].name in RUNNING_TOTALS:
        first = 0
    edges = np.linspace(min(first, end), end, min(BINS, *map(len, curves)) + (first == 0))
    estimate = statistics.mean(np.stack([_binned(curve, edges) for curve in curves]))
    marker = "o" if len(edges) == 1 else None
    axes.plot(edges, estimate.value, label=label, gid="series", linewidth=1.4, marker=marker, **style)
    axes.fill_between(edges, estimate.low, estimate.high, color=style["color"], alpha=0.18, linewidth=0)


def _binned(curve: pd.Series, edges: np.ndarray) -> np.ndarray:
    """A running total at each edge; anything else as its mean since the edge before."""
    x, y = curve.index.to_numpy(), curve.to_numpy()
    if curve.name in RUNNING_TOTALS:
        return np.interp(edges, np.r_[0, x], np.r_[0, y])
    area = np.interp(edges, np.r_[0, x], np.r_[0, np.cumsum(y * np.diff(x, prepend=0))])
    return np.diff(area, prepend=0) / np.maximum(np.diff(edges, prepend=0), 1e-12)
