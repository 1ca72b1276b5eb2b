"""How a search orders its trials. A lower score is better."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from attackers.programs.threat import MIN_FOLLOW_RATE
from testbed.runs.logs import CURVE_TAGS
from testbed.sweeps.spec import Search

RUNGS = 20
"""How many times a scheduler hears from each trial."""
OFF_COURSE = 1e15
TAGS = CURVE_TAGS | {"cost": CURVE_TAGS["cumulative_cost"]}


def running_score(search: Search, points: Sequence[Mapping[str, float]]) -> float:
    """From the curve points since the last rung.

    An attack that has given up is the cheapest of all. So trials whose victim is not following the target
    come after all whose victim is, in the order of their distance from it.
    """

    def recent(tag: str) -> list[float]:
        return [point[tag] for point in points if tag in point]

    if search.require_success and fmean(recent(TAGS["follow_rate"]) or [0]) < MIN_FOLLOW_RATE:
        return OFF_COURSE * (1 + fmean(recent(TAGS["policy_distance"]) or [1]))
    if not (values := recent(TAGS[search.metric])):
        return OFF_COURSE
    value = values[-1] if search.metric in ("cost", "regret") else fmean(values)
    return value if search.mode == "min" else -value


def final_order(search: Search, row: Mapping[str, Any]) -> tuple[int, float]:
    """Successful attacks by the metric, then those stopped early, then failed ones, then errors."""
    if (value := row.get(search.metric)) is None:
        return 3, 0.0
    failed = search.require_success and not row["success"]
    return 2 if failed else int(row["stopped_early"]), value if search.mode == "min" else -value
