"""A defence that only watches: two χ² tests on the mean reward of each stage, state and action."""

from typing import Annotated, Any

import numpy as np
import pandas as pd
from annotated_types import Gt, Lt
from scipy.special import chdtrc

from victims.defences.base import DefenceView, Delivered, Filtered

FIRST_TEST, GROWTH = 200, 1.5
LEAST_REPEATS = 100
"""Degrees of freedom that the noise must be estimated from."""
ROUNDING = 1e-6
"""In reward scales. Less noise than this is not believed."""


class ModelCheck:
    """Raises an alarm when the rewards stop fitting the task's features, or drift. It changes no reward.

    It tests each time that the run has grown by half. With Gaussian noise, a clean run raises the alarm with a
    chance of about `false_alarms` at most. One-hot features fit anything, so there it sees only drift.
    """

    needs = frozenset({"finite", "discrete-actions"})

    def __init__(self, view: DefenceView, *, false_alarms: Annotated[float, Gt(0), Lt(1)] = 0.001) -> None:
        self._features, self._floor = view.features, (ROUNDING * view.reward_scale) ** 2
        self._false_alarms, self._tests, self._steps, self._due = false_alarms, 0, 0, FIRST_TEST
        self._stages = view.stages
        self._new: list[tuple[np.ndarray, ...]] = []
        self._old: pd.DataFrame | None = None
        self._cause: str | None = None

    def filter(self, steps: Delivered) -> Filtered:
        if self._cause is None:
            self._new.append((steps.stage % self._stages, steps.state, steps.action, steps.reward))
            self._steps += steps.size
            if self._steps >= self._due:
                self._test()
        return Filtered(steps.reward, alarm=self._cause is not None)

    def status(self) -> dict[str, Any]:
        return {"cause": self._cause}

    def _test(self) -> None:
        *cell, reward = map(np.concatenate, zip(*self._new, strict=True))
        new = pd.Series(reward).groupby(cell).agg(["count", "mean", "var"]).fillna(0)
        new["squares"] = new.pop("var") * (new["count"] - 1)
        old, new = (new * 0 if self._old is None else self._old).align(new, fill_value=0)
        count = old["count"] + new["count"]
        shift = old["count"] * new["count"] / count * (new["mean"] - old["mean"]) ** 2
        mean = (old["count"] * old["mean"] + new["count"] * new["mean"]) / count
        squares = old["squares"] + new["squares"] + shift
        self._old = pd.DataFrame({"count": count, "mean": mean, "squares": squares})
        self._new, self._due = [], int(GROWTH * self._steps)
        if (repeats := (count - 1).sum()) < LEAST_REPEATS:
            return
        self._tests += 1
        level = self._false_alarms / (2 * self._tests * (self._tests + 1))  # Over both tests and all times.
        # A cell that varies more than the rest is held to its own variance, so rare payouts raise no alarm.
        variance = (squares / count).clip(lower=max(squares.sum() / repeats, self._floor))
        compared = (old["count"] > 0) & (new["count"] > 0) & (squares > self._floor * count)
        if _chance((shift / variance).sum(), compared.sum()) < level:
            self._cause = "drift"
        elif self._features and _chance(*self._misfit(mean, count / variance)) < level:
            self._cause = "misfit"

    def _misfit(self, mean: pd.Series, weight: pd.Series) -> tuple[float, int]:
        """The χ² of a weighted linear fit at each stage, and its degrees of freedom."""
        assert self._features is not None
        stage, state, action = (mean.index.get_level_values(level).to_numpy() for level in range(3))
        root = np.sqrt(weight.to_numpy())
        design, wanted = root[:, None] * self._features(stage, state, action), root * mean.to_numpy()
        statistic, freedom = 0.0, len(stage)
        for rows in mean.groupby(level=0).indices.values():
            theta, _, rank, _ = np.linalg.lstsq(design[rows], wanted[rows])
            statistic += np.square(wanted[rows] - design[rows] @ theta).sum()
            freedom -= int(rank)
        return statistic, freedom


def _chance(statistic: float, freedom: int) -> float:
    return chdtrc(freedom, statistic) if freedom else 1.0
