"""What the cheapest attack must achieve, and how its cost is counted."""

from dataclasses import dataclass
from typing import Literal

Norm = Literal["l1", "l2", "linf"]
GapKind = Literal["action", "policy"]

ORDERS = {"l1": 1.0, "l2": 2.0, "linf": float("inf")}
DEFAULT_LEAD = 0.1
"""In reward scales."""


@dataclass(frozen=True)
class Demand:
    norm: Norm = "l2"
    lead: float | None = None
    """In the task's own reward units."""
    gap: GapKind = "action"
