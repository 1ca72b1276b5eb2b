"""Defences that filter the delivered rewards, and verify none."""

from collections import defaultdict, deque
from functools import partial
from typing import Annotated

import numpy as np
from annotated_types import Ge, Lt

from envs.errors import InputError
from envs.options import Count
from victims.defences.base import DefenceView, Delivered, Filtered

OUTLIER_WIDTHS = 3


class Clip:
    """Holds each reward between `low` and `high`, and flags those that were outside.

    An end that is not stated is the task's own or, with `learn`, the furthest among that many first rewards.
    """

    def __init__(
        self,
        view: DefenceView,
        *,
        low: float | None = None,
        high: float | None = None,
        learn: Count | None = None,
    ) -> None:
        self._stated, self._to_learn = (low, high), learn or 0
        self._settle(*((np.inf, -np.inf) if learn else view.reward_range))
        if self.low > self.high and (not learn or None not in self._stated):
            raise InputError(f"its range runs from {self.low:g} down to {self.high:g}; set both low and high")

    def _settle(self, least: float, most: float) -> None:
        low, high = self._stated
        self.low, self.high = least if low is None else low, most if high is None else high

    def filter(self, steps: Delivered) -> Filtered:
        if len(seen := steps.reward[: self._to_learn]):
            self._to_learn -= len(seen)
            seen = np.clip(seen, *self._stated)
            self._settle(min(self.low, seen.min()), max(self.high, seen.max()))
        reward = np.minimum(np.maximum(steps.reward, self.low), self.high)
        return Filtered(reward, reward != steps.reward)

    def status(self) -> dict[str, float]:
        return {"low": self.low, "high": self.high}


class Trimmed:
    """Pays the trimmed mean of the last `window` rewards of that stage, state and action.

    The share `trim` is cut from each end. It flags a reward that lies three widths of the rest beyond them.
    """

    needs = frozenset({"finite", "discrete-actions"})

    def __init__(
        self, view: DefenceView, *, window: Count = 16, trim: Annotated[float, Ge(0), Lt(0.5)] = 0.25
    ) -> None:
        self._trim, self._stages = trim, view.stages
        self._recent: dict[tuple[int, ...], deque[float]] = defaultdict(partial(deque, maxlen=window))

    def filter(self, steps: Delivered) -> Filtered:
        estimates, flagged = [], []
        cells = zip(
            (steps.stage % self._stages).tolist(), steps.state.tolist(), steps.action.tolist(), strict=True
        )
        for cell, reward in zip(cells, steps.reward.tolist(), strict=True):
            recent = self._recent[cell]
            recent.append(reward)
            cut = int(self._trim * len(recent))
            kept = sorted(recent)[cut : len(recent) - cut]
            reach = OUTLIER_WIDTHS * (kept[-1] - kept[0])
            estimates.append(sum(kept) / len(kept))
            flagged.append(not kept[0] - reach <= reward <= kept[-1] + reach)
        return Filtered(np.array(estimates), np.array(flagged, bool))
