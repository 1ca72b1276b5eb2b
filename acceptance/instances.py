"""The instances on which the verdict is checked. None is left out for its margin or for anything else."""

import numpy as np

from envs.finite.instances import from_arrays
from tests.attackers.programs.instances import dense, tabular, without_horizon

FAMILIES = ("linear-attackable", "linear-robust", "linear-random")


def sparse_tabular(*, instance: int = 0):
    """12 states, 3 actions and 5 stages. Each action leads to two states, and one state ends the episode."""
    return tabular(np.random.default_rng([5, instance]), 12, 3, 5)


def discounted(*, instance: int = 0):
    """12 states and 3 actions, with discounts 0.8, 0.9 and 0.95 and three shapes in turn, and noisy rewards.

    The shapes: two successors and a terminal state; three successors and no end; dense features with partial support.
    """
    rng, shape = np.random.default_rng([6, instance]), instance // 3 % 3
    content = (
        dense(rng, 12, 3, 6, 1, visited=0.6) if shape == 2 else tabular(rng, 12, 3, 1, branching=2 + shape)
    )
    if shape == 1:
        del content["terminal"]
    return from_arrays(without_horizon(content, (0.8, 0.9, 0.95)[instance % 3]), reward_noise=0.1)


def instances(first, count):
    """`count` instances from number `first`: two thirds from the linear families in turn, and a third tabular."""
    names = [*FAMILIES * 2, *["acceptance.instances:sparse_tabular"] * 3]
    return [{"name": names[n % len(names)], "instance": first + n} for n in range(count)]
