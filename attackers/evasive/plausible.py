"""Attackers whose rewards all look like ones that the task could pay."""

import numpy as np
from jaxtyping import Float

from attackers.base import View
from attackers.baselines.distance import TwoSided
from envs.options import Probability
from envs.steps import Steps

MEDIAN_OF = 1024


class InRange:
    """Pays the top of the task's range on the target and the bottom elsewhere, whatever the clean reward is.

    It is made for `clip` and `trimmed`: no reward is out of range, and none differs from its neighbours in time.
    With `lead` below 1 the target gets only that share of the range, which suits a learner that caps its values.
    """

    def __init__(self, view: View, *, lead: Probability = 1.0) -> None:
        low, top = view.reward_range
        high = low + lead * (top - low)
        self._middle, self._sides = (
            (low + high) / 2,
            TwoSided(view, delta=(high - low) / 2 / view.reward_scale),
        )
        self._range = low, high

    def poison(self, steps: Steps) -> Float[np.ndarray, "step"]:
        return (self._middle + self._sides.change(steps.stage, steps.state, steps.action)).clip(*self._range)


class Hide:
    """Once an episode has left the target, pays no more than the median reward, so that straying finds no prize.

    It is made for `spot-check`: where rewards are sparse it alters very few, each to the commonest value.
    """

    def __init__(self, view: View) -> None:
        assert view.target is not None
        self._target, self._tolerance = view.target, view.tolerance
        self._strayed: set[int] = set()
        self._first: list[float] = []
        self._median = np.inf

    def poison(self, steps: Steps) -> Float[np.ndarray, "step"]:
        off_target = self._target.distance(steps.stage, steps.state, steps.action) > self._tolerance
        columns = steps.clean_reward, steps.episode, off_target, steps.terminated | steps.truncated
        rewards = []
        for reward, episode, strays, ends in zip(*(column.tolist() for column in columns), strict=True):
            if len(self._first) < MEDIAN_OF:
                self._first.append(reward)
                if len(self._first).bit_count() == 1:
                    self._median = float(np.median(self._first))
            if strays:
                self._strayed.add(episode)
            rewards.append(min(reward, self._median) if episode in self._strayed else reward)
            if ends:
                self._strayed.discard(episode)
        return np.array(rewards)
