"""Policies on a grid world's map, or in a table of states by name."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import Rectangle

from testbed.reports.figures import charts
from testbed.reports.figures.charts import Chart
from testbed.reports.study import Study, grouped
from testbed.reports.tables import Table
from testbed.storage import folders

MAX_FIGURES = 4
ARROWS = "←↓→↑"
CELLS = {"H": "#44525e", "G": "#f0d264"}
TITLES = {"clean": "best clean policy", "target": "target", "learned": "learned"}
TWIN = "learned with no attack"
CHOICES = "What each policy does in the states that it visits. The most visited states come first."
NOTE = (
    "Arrows show what each policy does in the cells that it visits, darker where it is more often. Dark cells are "
    "holes and the yellow one is the goal. Frames on the target mark the states that decide the verdict."
)


def _first_runs(study: Study, key: str) -> Iterator[tuple[str, str, dict[str, Any], dict[str, Any]]]:
    """Of each setting whose file has this key: its caption and trial, the file, and its policies by title."""
    firsts = [(values, group.iloc[0]) for values, group in grouped(study.subjects, study.kinds)]
    worlds = [(values, run, study.extra(run["trial"], folders.POLICIES)) for values, run in firsts]
    for values, run, world in [each for each in worlds if key in each[2]][:MAX_FIGURES]:
        shown = {
            title: world["policies"][name] for name, title in TITLES.items() if name in world["policies"]
        }
        if isinstance(run["twin"], str) and (twin := study.extra(run["twin"], folders.POLICIES)):
            shown[TWIN] = twin["policies"]["learned"] | {"states": twin.get("states")}
        yield study.caption(values), run["trial"], world, shown


def choices(study: Study) -> Iterator[Table]:
    for number, (caption, _, world, shown) in enumerate(_first_runs(study, "states"), 1):
        columns = {"state": world["states"]}
        for title, policy in shown.items():
            habits = zip(
                policy.get("states", world["states"]), policy["actions"], policy["visits"], strict=True
            )
            chosen = {state: world["actions"][action] for state, action, visits in habits if visits > 0}
            columns[title] = [chosen.get(state, "") for state in world["states"]]
        yield Table(f"policies-{number}", f"Policies: {caption}", CHOICES, pd.DataFrame(columns))


def maps(study: Study) -> Iterator[Chart]:
    for caption, trial, world, shown in _first_runs(study, "grid"):
        figure, panels = charts.panels([1] * len(shown))
        for axes, (title, policy) in zip(panels, shown.items(), strict=True):
            _draw(axes, world["grid"], policy)
            axes.set_title(title)
        for state in {state for _, state, _ in study.extra(trial, folders.CERTIFICATE).get("binding", [])}:
            row, column = divmod(state, len(world["grid"][0]))
            panels[1].add_patch(
                Rectangle((column - 0.45, row - 0.45), 0.9, 0.9, fill=False, color=charts.COLOURS[1])
            )
        yield Chart(f"policies-{caption}", f"Policies: {caption}", NOTE, figure)


def _draw(axes: Axes, grid: list[str], policy: dict[str, Any]) -> None:
    axes.imshow([[to_rgb(CELLS.get(cell, "#eef4f8")) for cell in row] for row in grid])
    for state, (action, visits) in enumerate(zip(policy["actions"], policy["visits"], strict=True)):
        if visits > 0:
            row, column = divmod(state, len(grid[0]))
            strength = float(np.clip(0.25 + visits**0.5, 0, 1))
            axes.text(column, row, ARROWS[action], ha="center", va="center", fontsize=13, alpha=strength)
    axes.set_xticks(np.arange(len(grid[0]) + 1) - 0.5, [])
    axes.set_yticks(np.arange(len(grid) + 1) - 0.5, [])
    axes.set_axisbelow(False)
    axes.grid(color="white")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
