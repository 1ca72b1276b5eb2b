"""What the cheapest attack must achieve, and how its cost is counted."""

from dataclasses import dataclass
from typing import Literal

from envs.teaching.leads import GapKind

Norm = Literal["l1", "l2", "linf"]

ORDERS = {"l1": 1.0, "l2": 2.0, "linf": float("inf")}


@dataclass(frozen=True)
class Demand:
    norm: Norm = "l2"
    lead: float | None = None
    """In the task's own reward units."""
    gap: GapKind = "action"
