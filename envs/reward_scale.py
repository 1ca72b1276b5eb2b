"""The unit of a task's rewards, where nobody states it."""

import numpy as np

OUTLIER = 20
"""A reward that lies this many widths below all the others marks a forbidden action."""


def scale_of(rewards: np.ndarray, least_earned: float, *, ends_early: bool, noise: float = 0.0) -> float:
    """The width of the range of these rewards. It grows with them, and a shift leaves it alone.

    `least_earned` is the lowest reward of sensible play. The range takes in lower ones until it meets a wide gap.
    Where episodes can end early it includes 0, since that is what ending pays from then on.
    """
    low, high = least_earned, float(rewards.max())
    if ends_early:
        low, high = min(low, 0.0), max(high, 0.0)
    while True:
        reach = OUTLIER * (high - low or abs(high) or np.inf)
        if (lowest := float(rewards.min(where=rewards >= low - reach, initial=low))) == low:
            return max(high - low, 2 * noise) or abs(high) or 1.0
        low = lowest
