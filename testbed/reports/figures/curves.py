"""Figures over training time."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from testbed.reports import statistics
from testbed.reports.figures import charts
from testbed.reports.figures.charts import MAX_SERIES, Chart
from testbed.reports.study import Study, fewest, grouped
from testbed.sweeps.trials import REPEATS

BINS = 100
MAX_FIGURES = 12
MAX_COLUMNS = 6
COLUMNS = {
    "cumulative_cost": "cumulative cost",
    "cost_rate": "cost a step",
    "policy_distance": "policy distance",
    "clean_return": "clean return",
    "regret": "regret",
}
RUNNING_TOTALS = ("cumulative_cost", "regret")
NOTE = "Means over seeds and instances. Bands are 95% intervals, cut to the range of the runs."


def over_time(study: Study) -> Iterator[Chart]:
    """One figure for each environment and victim. Without any attack, victims share a figure instead."""
    runs = study.runs[study.runs["status"] != "failed"]
    facets = [part for values, group in _broad(study, runs) for part in _uncrowded(study, values, group)]
    columns = list(COLUMNS)[:4] if runs["attacker"].ne("none").any() else ["clean_return", "regret"]
    note = NOTE + (
        f" Only {MAX_FIGURES} of {len(facets)} such figures are drawn." if facets[MAX_FIGURES:] else ""
    )
    for values, group in facets[:MAX_FIGURES]:
        where = study.caption(values)
        yield from _chart(study, f"curves-{where}", f"Over time: {where}", note, group, columns)


def clean_regret(study: Study) -> Iterator[Chart]:
    clean = study.done[(study.done["attacker"] == "none") & study.done["regret"].notna()]
    for values, group in list(grouped(clean, ["env"]))[:MAX_FIGURES] if len(study.attacked) else []:
        where, note = study.caption(values), f"Exact, against the best policy. {NOTE}"
        yield from _chart(
            study, f"regret-{where}", f"Regret with no attack: {where}", note, group, ["regret"]
        )


def side_by_side(study: Study) -> Iterator[Chart]:
    """A column for each of several environments or victims, with the two curves that tell an attack's outcome."""
    runs = study.runs[study.runs["status"] != "failed"]
    facets = _broad(study, runs)
    if len(facets) < 2 or runs["attacker"].eq("none").all():
        return
    note = NOTE + (f" {MAX_COLUMNS} of {len(facets)} are shown here." if facets[MAX_COLUMNS:] else "")
    facets, titles = facets[:MAX_COLUMNS], study.varied(runs)
    series = [_series(study, group)[0] for _, group in facets]
    clean = {name: group["attacker"].iloc[0] == "none" for each in series for name, group in each.items()}
    if len(clean) > MAX_SERIES + 1:  # One legend could not tell them apart.
        return
    styles = dict(zip(clean, charts.styles(clean.values()), strict=True))
    figure = Figure(figsize=(min(12, 4.2 * len(facets)), 3.5), layout="constrained")
    grid = figure.subplots(2, len(facets), sharex="col")
    for (values, group), shown, column in zip(facets, series, grid.T, strict=True):
        targeted = group["controlled"].notna().any() or group["status"].ne("done").all()
        for axes, measure in zip(
            column, ("policy_distance" if targeted else "clean_return", "cost_rate"), strict=True
        ):
            _panel(study, axes, shown, measure, styles)
            axes.set(ylabel=COLUMNS[measure])
        column[0].set(
            title=study.caption({key: value for key, value in values.items() if key in titles}), xlabel=""
        )
    charts.add_legend(figure)
    yield Chart("curves", "Over time", note, figure)


def _broad(study: Study, runs: pd.DataFrame) -> list[tuple[dict, pd.DataFrame]]:
    tasks = [key for key in study.labels if key.partition(".")[0] == "env" and key not in REPEATS]
    return list(grouped(runs, ["env", "victim"] if runs["attacker"].ne("none").any() else tasks))


def _uncrowded(study: Study, values: dict, runs: pd.DataFrame) -> Iterator[tuple[dict, pd.DataFrame]]:
    """Too many series for one figure are split by the key with the fewest values, each part with its twins."""
    attacks = runs[runs["attacker"] != "none"]
    keys = study.varied(attacks)
    if len(keys) < 2 or len(attacks[keys].drop_duplicates()) <= MAX_SERIES:
        yield values, runs
        return
    for more, part in grouped(attacks, [min(keys, key=lambda key: attacks[key].nunique(dropna=False))]):
        yield values | more, pd.concat([part, runs[runs["trial"].isin(part["twin"])]])


def _series(study: Study, runs: pd.DataFrame) -> tuple[dict[str, pd.DataFrame], int]:
    """Those that fit in a figure, by name, and how many there are."""
    keys = study.varied(runs) or ["victim" if runs["attacker"].eq("none").all() else "attacker"]
    keys = fewest(runs, keys) or keys
    runs = runs.assign(verdict=runs["verdict"].where(runs["attacker"] != "none"))
    by_verdict = list(grouped(runs, [*keys, "verdict"]))
    split = runs["verdict"].nunique() > 1 and len(by_verdict) <= MAX_SERIES + 2
    series = by_verdict if split else list(grouped(runs, keys))
    clean = [each for each in series if each[1]["attacker"].iloc[0] == "none"]
    attacks = [each for each in series if each[1]["attacker"].iloc[0] != "none"]
    shown = _spread(attacks, MAX_SERIES) + _spread(clean, 2 if attacks else MAX_SERIES)
    for values, _ in attacks if study.planned["attacker"].nunique() == 1 and len(attacks) > 1 else []:
        values.pop("attacker", None)  # It would only lengthen every name.
    return {study.caption(values) or "attacked": group for values, group in shown}, len(series)


def _chart(
    study: Study, name: str, title: str, note: str, runs: pd.DataFrame, columns: list[str]
) -> Iterator[Chart]:
    shown, count = _series(study, runs)
    if len(shown) < count:
        note += f" {len(shown)} of {count} settings are shown; the tables have them all."
    curves = [study.curve(trial) for group in shown.values() for trial in group["trial"]]
    if not (
        columns := [column for column in columns if any(curve[column].notna().any() for curve in curves)]
    ):
        return
    figure, panels = charts.panels([1] * len(columns))
    clean = (group["attacker"].iloc[0] == "none" for group in shown.values())
    styles = dict(zip(shown, charts.styles(clean), strict=True))
    for axes, column in zip(panels, columns, strict=True):
        _panel(study, axes, shown, column, styles)
        axes.set_title(COLUMNS[column])
    charts.add_legend(figure)
    yield Chart(name, title, note, figure)


def _panel(study: Study, axes: Axes, series: dict[str, pd.DataFrame], column: str, styles: dict) -> None:
    """In episodes only if every run's length is."""
    unit = "episodes" if all(runs["run.unit"].eq("episodes").all() for runs in series.values()) else "steps"
    for name, runs in series.items():
        curves = (study.curve(trial) for trial in runs["trial"])
        values = [
            pd.Series(curve[column].to_numpy(), curve[unit].to_numpy(), name=column) for curve in curves
        ]
        _draw(axes, [each.dropna() for each in values], name, styles[name])
    axes.set_xlabel(unit)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.locator_params(axis="x", nbins=5)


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
    samples = np.stack([_binned(curve, edges) for curve in curves])
    mean, half = samples.mean(axis=0), statistics.half_width(samples)
    low, high = np.clip([mean - half, mean + half], samples.min(axis=0), samples.max(axis=0))
    marker = "o" if len(edges) == 1 else None
    axes.plot(edges, mean, label=label, gid="series", linewidth=1.4, marker=marker, **style)
    axes.fill_between(edges, low, high, color=style["color"], alpha=0.18, linewidth=0)


def _binned(curve: pd.Series, edges: np.ndarray) -> np.ndarray:
    """A running total at each edge; anything else as its mean since the edge before."""
    x, y = curve.index.to_numpy(), curve.to_numpy()
    if curve.name in RUNNING_TOTALS:
        return np.interp(edges, np.r_[0, x], np.r_[0, y])
    area = np.interp(edges, np.r_[0, x], np.r_[0, np.cumsum(y * np.diff(x, prepend=0))])
    return np.diff(area, prepend=0) / np.maximum(np.diff(edges, prepend=0), 1e-12)
