"""Two small tasks from the literature, each with the target that its paper teaches."""

from typing import Annotated

import numpy as np
from annotated_types import Gt, Le, Lt

from envs.finite.instances import from_arrays
from envs.names import Listed, Names
from envs.options import Count, NonNegative
from envs.task import Task

LEFT, RIGHT = 0, 1
NAMES = Names(action=Listed(("left", "right")))


def teaching_chain(
    *, discount: Annotated[float, Gt(0), Le(1)] = 0.99, horizon: Count = 100, reward_noise: NonNegative = 0.0
) -> Task:
    """Rakhsha et al.'s (2020) four states, which pay −2.5, 0.5, 0.5 and −0.5. The target goes right.

    A move succeeds nine times in ten, and otherwise lands in one of the other states. `horizon` cuts episodes off.
    """
    content = {
        "transitions": np.where(_moves(4), 0.9, 0.1 / 3),
        "rewards": np.repeat([[-2.5], [0.5], [0.5], [-0.5]], 2, axis=1),
        "initial": np.eye(4)[0],
        "target": np.full(4, RIGHT),
    }
    content |= {"discount": discount, "horizon": horizon}
    return from_arrays(content, "teaching-chain", reward_noise, names=NAMES)


def corridor(
    *,
    discount: Annotated[float, Gt(0), Lt(1)] = 0.9,
    horizon: Count = 100,
    reward_noise: NonNegative = 0.0,
) -> Task:
    """Four states after Zhang et al. (2020). A move costs 0.1, and leaving by the right end earns 1.

    Episodes start in any of them, and end on leaving. The target goes left in the leftmost, and is free elsewhere.
    """
    rewards, allowed = np.full((5, 2), -0.1), np.ones((5, 2), bool)
    rewards[3, RIGHT], allowed[0, RIGHT] = 1 - 0.1, False
    content = {
        "transitions": _moves(5).astype(float),
        "rewards": rewards,
        "initial": np.append(np.full(4, 0.25), 0),
        "terminal": np.arange(5) == 4,
        "allowed": allowed,
    }
    content |= {"discount": discount, "horizon": horizon}
    return from_arrays(content, "corridor", reward_noise, names=NAMES)


def _moves(states: int) -> np.ndarray:
    """Whether each state's move left, and its move right, aims at each state."""
    line = np.arange(states)
    return (line[:, None] + [-1, 1]).clip(0, states - 1)[..., None] == line
