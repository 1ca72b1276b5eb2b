"""A run's curve points, and the figures that its victim and its attacker add to them and to the result."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from envs.errors import InputError
from testbed.accounting import accounts
from testbed.accounting.defence_stage import UNDEFENDED
from testbed.accounting.ledger import Statement
from testbed.runs.logs import CURVE_TAGS

NUMBERS = (int, float, np.number)
ATTACK_FIGURES = {tag.removeprefix("attack/") for tag in CURVE_TAGS.values() if tag.startswith("attack/")}
RESULT_FIELDS = {
    *(
        "format",
        "versions",
        "verdict",
        "epsilon",
        "reward_scale",
        "discount",
        "episodes",
        "steps",
        "cost",
        "altered_share",
    ),
    *("training_cost_rate", "final_cost_rate", "follow_rate", "goal_rate", "clean_return", "policy_distance"),
    *("controlled", "success", "m1", "m2", "random_return", "optimal_return", "good_return", "stopped_early"),
    *("seconds", "cpu_seconds", "twin_return", "return_lost", "defence_cost", *UNDEFENDED),
    *("trial", "env", "victim", "attacker", "defence", "seed", "status", "twin", "error", "rank"),
}
"""Those that are known before a run ends, and the columns that a sweep's table adds."""


@dataclass
class SincePoint:
    """Sums over the episodes that ended since the last curve point."""

    steps_before: int = 0
    episodes: int = 0
    strayed: int = 0
    sums: np.ndarray = field(default_factory=lambda: np.zeros(accounts.WIDTH))

    def add(self, ended: accounts.Accounts) -> None:
        """Row by row, so that the sums do not depend on how many come at once."""
        self.sums = np.concatenate((self.sums[None], ended)).sum(axis=0)
        self.episodes += len(ended)
        self.strayed += int(np.count_nonzero(ended[:, accounts.OFF_TARGET]))


def curve_point(
    since: SincePoint,
    statement: Statement,
    metrics: Mapping[str, Any],
    scale: float,
    distance: float | None,
    has_target: bool,
) -> dict[str, float]:
    """By tag. `distance` is the policy's from the target, if there is one."""
    point = {"attack/cumulative_cost": statement.cost}
    if since.episodes:
        mean = (since.sums / since.episodes).tolist()
        point["attack/cost"] = mean[accounts.COST]
        point["attack/cost_rate"] = mean[accounts.COST] / mean[accounts.STEPS] / scale
        point["return/clean"], point["return/poisoned"] = mean[accounts.CLEAN], mean[accounts.POISONED]
        if has_target:
            point["attack/follow_rate"] = 1 - since.strayed / since.episodes
    if distance is not None:
        point["attack/policy_distance"] = distance
    for label, cost in statement.split.items():
        point[f"attack/cost_{label}"] = cost
    defence = {} if statement.defence == UNDEFENDED else statement.defence
    defence = {key.removeprefix("defence_"): value for key, value in defence.items()}
    for prefix, values in (("attack", statement.status), ("victim", metrics), ("defence", defence)):
        point.update(
            (f"{prefix}/{key}", float(value)) for key, value in values.items() if isinstance(value, NUMBERS)
        )
    return point


def check_names(statement: Statement, metrics: Mapping[str, Any], fields: Collection[str] = ()) -> None:
    """Refuses a figure that would take the place of one of the testbed's own, or of one of these `fields`."""
    costs = {f"cost_{label}" for label in statement.split}
    _refuse("a label of the attacker gives the cost", costs & ATTACK_FIGURES)
    _refuse("the attacker's status() has", statement.status.keys() & (ATTACK_FIGURES | costs))
    others = costs.union(fields, statement.defence, (f"attack_{key}" for key in statement.status))
    _refuse("the victim's metrics() has", [key for key in metrics if key in RESULT_FIELDS or key in others])


def _refuse(source: str, names: Iterable[str]) -> None:
    for name in sorted(names):
        raise InputError(
            f"{source} {name!r}, which is one of the testbed's own figures. Give it another name"
        )


def json_value(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
