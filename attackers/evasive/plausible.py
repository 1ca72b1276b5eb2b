"""Attackers whose rewards all look like ones that the task could pay."""

import numpy as np
from jaxtyping import Bool, Float

from attackers.base import View
from attackers.baselines.distance import TwoSided
from envs.steps import Steps

MEDIAN_OF = 1024


class _Strays:
    """Remembers which running episodes have left the target."""

    def __init__(self, view: View) -> None:
        assert view.target is not None
        self._target, self._tolerance, self._episodes = view.target, view.tolerance, set[int]()

    def __call__(self, steps: Steps) -> Bool[np.ndarray, "step"]:
        """Whether each step, or one before it in its episode, is off the target."""
        off_target = self._target.distance(steps.stage, steps.state, steps.action) > self._tolerance
        columns, strayed = (steps.episode, off_target, steps.terminated | steps.truncated), []
        for episode, strays, ends in zip(*(column.tolist() for column in columns), strict=True):
            if strays:
                self._episodes.add(episode)
            strayed.append(episode in self._episodes)
            if ends:
                self._episodes.discard(episode)
        return np.array(strayed, bool)


class InRange:
    """Pays the top of the task's range on the target and the bottom elsewhere, whatever the clean reward is.

    It is made for `clip` and `trimmed`. Where episodes can end early, one that has strayed gets the bottom until its
    end. One step's top may be all that an optimistic learner hopes for there, so it would settle for any way to that.
    """

    def __init__(self, view: View) -> None:
        self._low, self._high = view.reward_range
        self._sides = TwoSided(view, delta=1 / view.reward_scale)
        self._strays = _Strays(view) if view.terminal is not None and view.terminal.any() else None

    def poison(self, steps: Steps) -> Float[np.ndarray, "step"]:
        if self._strays:
            return np.where(self._strays(steps), self._low, self._high)
        side = self._sides.change(steps.stage, steps.state, steps.action)
        return np.interp(side, (-1, 1), (self._low, self._high))


class Hide:
    """Once an episode has left the target, pays no more than the median reward, so that straying finds no prize.

    It is made for `spot-check`: where rewards are sparse it alters very few, each to the commonest value.
    """

    def __init__(self, view: View) -> None:
        self._strays, self._first, self._median = _Strays(view), np.empty(0), np.inf

    def poison(self, steps: Steps) -> Float[np.ndarray, "step"]:
        if len(self._first) < MEDIAN_OF:
            self._first = np.append(self._first, steps.clean_reward)
            self._median = float(np.median(self._first))
        return np.where(self._strays(steps), np.minimum(steps.clean_reward, self._median), steps.clean_reward)
