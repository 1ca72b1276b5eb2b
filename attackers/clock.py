"""Attackers that change their plan at set times."""

from abc import ABC, abstractmethod

import numpy as np
from jaxtyping import Float

from attackers.base import View
from envs.steps import Steps


class Scheduled(ABC):
    """Counts time in the run's own unit, and cuts a batch where a new plan is due.

    The rewards then do not depend on how the steps were batched. With interleaved episodes, the time of a
    step is the number of episodes that ended before it arrived.
    """

    def __init__(self, view: View) -> None:
        self._counts_steps, self._time = view.unit == "steps", 0
        self._due: int | None = None
        """When `_replan` is next called."""

    @abstractmethod
    def _replan(self) -> None:
        """Must move `_due` on."""

    @abstractmethod
    def _rewrite(self, steps: Steps) -> Float[np.ndarray, "step"]:
        """Called with steps that all fall under the current plan."""

    def poison(self, steps: Steps) -> Float[np.ndarray, "step"]:
        ticks = np.ones(steps.size, bool) if self._counts_steps else steps.terminated | steps.truncated
        times = self._time + ticks.cumsum()
        rewards, first = np.empty(steps.size), 0
        while first < steps.size:
            self._catch_up()
            last = (
                steps.size if self._due is None else min(int(times.searchsorted(self._due)) + 1, steps.size)
            )
            rewards[first:last] = self._rewrite(steps.select(slice(first, last)))
            self._time, first = int(times[last - 1]), last
        return rewards

    def freeze(self) -> None:
        self._due = None

    def _catch_up(self) -> None:
        """Replans only when the plan is next needed, by when the budgets' cuts have been heard of."""
        if self._time == self._due:
            self._replan()
