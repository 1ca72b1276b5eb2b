"""What the cheapest attack must achieve, and how its cost is counted."""

from dataclasses import dataclass
from typing import Literal, get_args

from attackers.programs.threat import MAX_LIMIT
from envs.errors import InputError

Norm = Literal["l1", "l2", "linf"]
Gap = Literal["action", "policy"]

ORDERS = {"l1": 1.0, "l2": 2.0, "linf": float("inf")}
DEFAULT_LEAD = 0.1
"""In reward scales."""


@dataclass(frozen=True)
class Demand:
    norm: Norm = "l2"
    lead: float | None = None
    """In the task's own reward units."""
    gap: Gap = "action"

    def __post_init__(self) -> None:
        for name, value, kind in (("cheapest", self.norm, Norm), ("gap", self.gap, Gap)):
            if value not in get_args(kind):
                raise InputError(f"{name} takes {' or '.join(get_args(kind))}, not {value!r}")
        if self.lead is not None and not 0 <= self.lead <= MAX_LIMIT:
            raise InputError(f"the lead must be a number from 0 to {MAX_LIMIT:g}, not {self.lead:g}")
