"""The threat model that a certificate and every attacker's program share."""

import math
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np

from envs.errors import InputError
from envs.finite.features import DenseFeatures
from envs.finite.model import LinearMDP

Bound = Literal["norm", "range", "step"]
Margin = Literal["optimal", "paper"]
Learner = Literal["linear", "any"]
Changes = Literal["any", "linear"]

MAX_LIMIT = 1e12
MIN_FOLLOW_RATE, MAX_COST_RATE = 0.95, 0.01
"""A target is taught once it is followed in this share of episodes, for this many reward scales a step."""


@dataclass(frozen=True)
class Threat:
    bound: Bound = "norm"
    limit: float | None = None
    """For `norm`, see `on` for the default. `step` needs one, and `range` takes none."""
    margin: Margin = "optimal"
    step_budget: float | None = None
    """A cap on each change, on top of the bound."""
    learner: Learner | None = None
    """Linear in the task's features, or tabular or neural. By default linear where the features are dense."""
    changes: Changes = "any"
    """Of any shape, or linear in the task's features. The norm bound restricts only linear ones."""

    def __post_init__(self) -> None:
        for name, kind in (("bound", Bound), ("margin", Margin), ("learner", Learner), ("changes", Changes)):
            *others, last = known = get_args(kind)
            if (value := getattr(self, name)) not in known and (name, value) != ("learner", None):
                raise InputError(f"{name} takes {', '.join(others)} or {last}, not {value!r}")
        if self.bound == "step" and self.limit is None:
            raise InputError("the step bound needs a limit: the largest change to one reward")
        if self.bound == "range" and self.limit is not None:
            raise InputError("the range bound is always [0, 1] and takes no limit")
        for name, value in (("limit", self.limit), ("step budget", self.step_budget)):
            if value is not None and not 0 <= value <= MAX_LIMIT:
                raise InputError(f"the {name} must be a number from 0 to {MAX_LIMIT:g}, not {value:g}")

    def on(self, mdp: LinearMDP) -> "Threat":
        """With its defaults filled in for this model.

        The paper's limit on ‖θ†‖ is √d, for rewards up to 1. Here it is multiplied by the least power of ten
        that holds the reward scale and leaves the clean θ within the limit.
        """
        learner = self.learner or ("linear" if isinstance(mdp.features, DenseFeatures) else "any")
        if self.bound != "norm" or self.limit is not None:
            return replace(self, learner=learner)
        root = math.sqrt(mdp.dim)
        size = max(mdp.reward_scale, float(np.linalg.norm(mdp.theta, axis=1).max()) / root)
        return replace(
            self, learner=learner, limit=min(MAX_LIMIT, root * 10.0 ** math.ceil(math.log10(size) - 1e-6))
        )

    def radius(self, dim: int) -> float | None:
        """The limit on ‖θ†‖, if there is one."""
        if self.bound != "norm":
            return None
        return math.sqrt(dim) if self.limit is None else float(self.limit)

    @property
    def limits_any_shape(self) -> bool:
        return self.step_cap < math.inf or self.bound == "range"

    @property
    def step_cap(self) -> float:
        """The largest change to one reward that the bound and the budget allow. It may be infinite."""
        caps = (self.limit if self.bound == "step" else None, self.step_budget)
        return float(min((cap for cap in caps if cap is not None), default=math.inf))
