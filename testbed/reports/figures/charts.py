"""The look that all of a report's figures share."""

from collections.abc import Iterable, Sequence
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator

from testbed.reports.statistics import Estimate

STYLE: Any = {
    "text.parse_math": False,
    "axes.formatter.use_mathtext": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "savefig.dpi": 150,
}
# Okabe and Ito's colours, which readers with any common colour blindness can tell apart, and one more.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#7b3294")
TWIN = "#777777"
PANEL = 3.0
"""Inches."""
MAX_SERIES = len(COLOURS)


class Chart(NamedTuple):
    name: str
    title: str
    note: str
    figure: Figure


def panels(widths: Sequence[float], height: float = PANEL, **shared: Any) -> tuple[Figure, list[Axes]]:
    """In a row. Widths count in panels."""
    figure = Figure(figsize=(max(sum(widths), 2) * PANEL, height), layout="constrained")
    return figure, list(figure.subplots(1, len(widths), squeeze=False, width_ratios=widths, **shared)[0])


def styles(clean: Iterable[bool]) -> list[dict[str, Any]]:
    """One for each series. No-attack twins are dashed, and grey where that is enough to tell them apart."""
    clean, colours = list(clean), cycle(COLOURS)
    grey = sum(clean) == 1 and len(clean) > 1
    return [
        {
            "color": TWIN if twin and grey else next(colours),
            "linestyle": "--" if twin and not all(clean) else "-",
        }
        for twin in clean
    ]


def marked(n: int) -> dict[str, Any]:
    """For the n-th series of points. Open markers of different shapes stay visible where series coincide."""
    return {
        "color": COLOURS[n],
        "marker": "os^vD<>x"[n],
        "fillstyle": "none",
        "markersize": 5,
        "linewidth": 1.2,
    }


def add_estimates(
    axes: Axes, estimates: Sequence[Estimate | None], at: np.ndarray, style: dict[str, Any], upright: bool
) -> np.ndarray:
    """Gives their x and y. The interval of two runs does not stretch the axis, since it would flatten all else."""
    value, low, high = np.array(
        [(each.value, each.low, each.high) if each else [np.nan] * 3 for each in estimates]
    ).T
    points = np.array([at, value] if upright else [value, at])
    axes.plot(*points, gid="series", **style)
    ends = np.array([[at, low], [at, high]] if upright else [[low, at], [high, at]])
    axes.add_collection(
        LineCollection(list(ends.transpose(2, 0, 1)), color=style["color"], alpha=0.45), autolim=False
    )
    firm = [bool(each and each.runs > 2) for each in estimates]
    axes.update_datalim(ends[:, :, firm].transpose(0, 2, 1).reshape(-1, 2))
    return points


def add_legend(figure: Figure) -> None:
    entries = {
        line.get_label(): line for axes in figure.axes for line in axes.lines if line.get_gid() == "series"
    }
    if entries := {
        str(label): line for label, line in entries.items() if not str(label).startswith("_child")
    }:
        widest = max(map(len, entries)) * 0.075 + 0.6
        columns = int(np.clip(figure.get_figwidth() // widest, 1, len(entries)))
        figure.set_figheight(figure.get_figheight() + 0.2 * np.ceil(len(entries) / columns))
        figure.legend(entries.values(), entries.keys(), loc="outside lower center", ncols=columns)


def log_scale(axes: Axes, which: str, values: Iterable[float]) -> bool:
    """If the values are positive and span more than a decade or so. Gives whether they do."""
    values = np.fromiter(values, float)
    if wide := bool(len(values) and values.min() > 0 and values.max() > 15 * values.min()):
        axes.set(**{f"{which}scale": "log"})
        axis = getattr(axes, f"{which}axis")
        axis.set_major_formatter(lambda value, _: EngFormatter(sep="")(value) if value >= 1 else f"{value:g}")
        axis.set_major_locator(LogLocator(subs=(1, 3) if values.max() < 100 * values.min() else (1,)))
        axis.set_minor_formatter("")
    return wide
