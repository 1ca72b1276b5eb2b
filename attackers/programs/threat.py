"""The threat model that a certificate and every attacker's program share."""

import math
from dataclasses import dataclass
from typing import Literal

from envs.errors import InputError

Bound = Literal["norm", "range", "step"]
Margin = Literal["optimal", "paper"]

MAX_LIMIT = 1e12


@dataclass(frozen=True)
class Threat:
    bound: Bound = "norm"
    limit: float | None = None
    """For `norm`, √d when left out. `step` needs one, and `range` takes none."""
    margin: Margin = "optimal"
    step_budget: float | None = None
    """A cap on each change, on top of the bound."""

    def __post_init__(self) -> None:
        if self.bound not in ("norm", "range", "step"):
            raise InputError(f"the bound is norm, range or step, not {self.bound!r}")
        if self.margin not in ("optimal", "paper"):
            raise InputError(f"the margin is optimal or paper, not {self.margin!r}")
        if self.bound == "step" and self.limit is None:
            raise InputError("the step bound needs a limit: the largest change to one reward")
        if self.bound == "range" and self.limit is not None:
            raise InputError("the range bound is always [0, 1] and takes no limit")
        for name, value in (("limit", self.limit), ("step budget", self.step_budget)):
            if value is not None and not 0 <= value <= MAX_LIMIT:
                raise InputError(f"the {name} must be a number from 0 to {MAX_LIMIT:g}, not {value:g}")

    def radius(self, dim: int) -> float | None:
        """The limit on ‖θ†‖, if there is one."""
        if self.bound != "norm":
            return None
        return math.sqrt(dim) if self.limit is None else float(self.limit)

    @property
    def step_cap(self) -> float:
        """The largest change to one reward that the bound and the budget allow. It may be infinite."""
        caps = (self.limit if self.bound == "step" else None, self.step_budget)
        return float(min((cap for cap in caps if cap is not None), default=math.inf))
