"""The unit and the range of a task's rewards, where nobody states them."""

import numpy as np

from envs.task import Task

OUTLIER = 20
"""A reward that lies this many widths below all the others marks a forbidden action."""
NOISE_REACH = 3
"""In standard deviations."""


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


def reward_range(task: Task) -> tuple[float, float]:
    """About where one step's clean reward lies. Without a model or a stated range, it rests on random play."""
    if task.model is not None:
        rewards, noise = task.model.rewards()[:, ~task.model.terminal], NOISE_REACH * task.model.reward_noise
        low, high = float(rewards.min()) - noise, float(rewards.max()) + noise
        return low, max(high, low + task.reward_scale)  # A payout that comes by chance exceeds its mean.
    if task.schedule is not None:
        return 0.0, 1.0
    return getattr(
        task.recipe, "reward_range", (task.largest_reward - task.reward_scale, task.largest_reward)
    )
