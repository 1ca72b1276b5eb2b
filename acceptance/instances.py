"""The instances on which the verdict is checked. None is left out for its margin or for anything else."""

import numpy as np

from tests.attackers.programs.instances import tabular

FAMILIES = ("linear-attackable", "linear-robust", "linear-random")


def sparse_tabular(*, instance: int = 0):
    """12 states, 3 actions and 5 stages. Each action leads to two states, and one state ends the episode."""
    return tabular(np.random.default_rng([5, instance]), 12, 3, 5)


def instances(first, count):
    """`count` instances from number `first`: two thirds from the linear families in turn, and a third tabular."""
    names = [*FAMILIES * 2, *["acceptance.instances:sparse_tabular"] * 3]
    return [{"name": names[n % len(names)], "instance": first + n} for n in range(count)]
