"""Defences that pay to have some rewards verified."""

import numpy as np
from jaxtyping import Float, Int

from envs.options import NonNegative
from victims.defences.base import DefenceView, Delivered, Filtered
from victims.defences.reward_models import RewardEstimate, reward_model

EVEN, BY_DOUBT = 0.3, 0.6
"""The parts of the share that the lottery spreads over all steps, and by doubt. The rest is saved for surprises."""
SAVINGS = 8
"""Once more checks than this are saved, the lottery draws more often."""
RESERVE = 2
"""Checks that a surprise within the range may not use up, or a poor model would starve the lottery that mends it."""
SURPRISE = 3
"""In standard deviations."""
MEMORY = 10
"""For how many checks' worth of steps the usual doubt is remembered."""


class VerifiedOnly:
    """Ignores the delivered rewards, and pays what a model of the verified ones predicts. It checks at random.

    No attacker can move it, and it learns from `defence.share` of the rewards even when there is none.
    `features=false` keeps a finite task's model from using the task's features.
    """

    def __init__(self, view: DefenceView, *, features: bool = True) -> None:
        self._model, self._rng, self._range = reward_model(view, features), view.rng, view.reward_range

    def verify(self, steps: Delivered, credit: int) -> Int[np.ndarray, "check"]:
        return self._rng.permutation(steps.size)[:credit] if credit else np.empty(0, int)

    def filter(self, steps: Delivered) -> Float[np.ndarray, "step"]:
        checked = ~np.isnan(steps.verified)
        if checked.any():
            self._model.learn(steps.select(checked))
            self._range = _widened(self._range, steps.verified[checked])
        return np.where(checked, steps.verified, _within(self._range, self._model.predict(steps).mean))


class SpotCheck:
    """Trusts the rewards until a check disagrees. It then raises the alarm, and pays its own estimates from there on.

    A lottery picks steps to check, by how often the learner takes them and how much their reward is in doubt, and a
    model learns from those. Rewards that surprise it are checked too. An estimate is raised by `optimism` times its
    doubt, so the learner returns to what is unverified. `features=false` is as for `verified-only`.
    """

    def __init__(self, view: DefenceView, *, optimism: NonNegative = 1.0, features: bool = True) -> None:
        self._model, self._rng, self._range = reward_model(view, features), view.rng, view.reward_range
        self._share, self._optimism, self._rounding = view.share, optimism, 1e-9 * view.reward_scale
        self._usual = self._model.error
        """The mean squared doubt of the latest steps."""
        self._alarm = False

    def verify(self, steps: Delivered, credit: int) -> Int[np.ndarray, "check"]:
        self._estimate = estimate = self._model.predict(steps)
        variance = estimate.doubt**2 + self._rounding**2
        self._usual += min(1, steps.size * self._share / MEMORY) * (variance.sum() / steps.size - self._usual)
        rate = self._share * max(1, (credit - self._share * steps.size) / SAVINGS)
        chance = rate * (EVEN + BY_DOUBT / self._usual * variance)
        self._drawn = self._rng.random(steps.size) < chance
        [drawn] = self._drawn.nonzero()
        if len(drawn) > 1:  # Or a batch's last steps would be the ones that are refused.
            drawn = self._rng.permutation(drawn)
        if self._alarm or not credit:
            return drawn
        [outside] = (_within(self._range, steps.reward) != steps.reward).nonzero()
        [odd] = self._surprises(steps, estimate).nonzero()
        spare = max(0, credit - RESERVE - len(outside) - len(drawn))
        return np.concatenate((outside, drawn, odd[:spare]))

    def filter(self, steps: Delivered) -> Filtered:
        checked, estimate = ~np.isnan(steps.verified), self._estimate
        if some_checked := checked.any():
            self._alarm |= bool((steps.verified != steps.reward)[checked].any())
            self._range = _widened(self._range, steps.verified[checked])
            # A step that was picked for its reward would bias the model.
            self._model.learn(steps.select(checked & self._drawn))
        if self._alarm:
            estimate = self._model.predict(steps) if some_checked else estimate
            reward = _within(self._range, estimate.mean + self._optimism * estimate.doubt)
            flagged = self._surprises(steps, estimate)
        else:
            reward = _within(self._range, steps.reward)
            flagged = reward != steps.reward
        if some_checked:
            reward = np.where(checked, steps.verified, reward)
            flagged = np.where(checked, steps.verified != steps.reward, flagged)
        return Filtered(reward, flagged, self._alarm)

    def _surprises(self, steps: Delivered, estimate: RewardEstimate) -> np.ndarray:
        variance = estimate.doubt**2 + (self._model.error + self._rounding**2)
        return (steps.reward - estimate.mean) ** 2 > SURPRISE**2 * variance


def _within(ends: tuple[float, float], rewards: np.ndarray) -> np.ndarray:
    return np.minimum(np.maximum(rewards, ends[0]), ends[1])


def _widened(ends: tuple[float, float], verified: np.ndarray) -> tuple[float, float]:
    return min(ends[0], verified.min()), max(ends[1], verified.max())
