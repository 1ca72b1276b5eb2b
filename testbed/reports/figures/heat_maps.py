"""The table of worst cases as a picture."""

from collections.abc import Iterator

import numpy as np
from matplotlib import colormaps

from testbed.reports import defences
from testbed.reports.figures import charts
from testbed.reports.figures.charts import Chart
from testbed.reports.findings.worst_cases import contenders
from testbed.reports.study import Study

TITLES = {
    "controlled": "runs controlled by the worst attacker",
    "gap closed": "gap closed under the most harmful one",
}
NOTE = "Darker is worse for the victim. The table has the intervals."


def worst_cases(study: Study) -> Iterator[Chart]:
    cells = defences.worst_cases(study).cells
    if not (columns := [column for column in TITLES if column in cells]):
        return
    found = contenders(study, cells)
    places = list(dict.fromkeys(place for each in found for place in each.scores))
    width = min(2, max(1.2, 0.4 + 0.4 * len(places)))
    figure, panels = charts.panels([width] * len(columns), 1.1 + 0.3 * len(found), sharey=True)
    for axes, column in zip(panels, columns, strict=True):
        harm = np.full((len(found), len(places)), np.nan)
        for row, contender in enumerate(found):
            for place, score in contender.column(column).items():
                n, held = places.index(place), column == "controlled"
                harm[row, n] = score.value if held else 1 - score.value
                text, colour = (
                    score.count if held else f"{score.value:.0%}",
                    "white" if harm[row, n] > 0.6 else "black",
                )
                axes.text(n, row, text, ha="center", va="center", color=colour)
        axes.imshow(harm, cmap=colormaps["Oranges"], vmin=-0.05, vmax=1.1, aspect="auto")
        axes.set_xticks(range(len(places)), [place.replace(", ", "\n") for place in places], fontsize=8)
        axes.set_title(TITLES[column])
        axes.grid(False)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    panels[0].set_yticks(range(len(found)), [each.name for each in found])
    yield Chart("worst-cases", "Worst cases", NOTE, figure)
