"""What travels from an environment, past the attacker, to a learner."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped


class Steps(NamedTuple):
    """A batch of transitions. Episodes may interleave or span batches, but each one's steps are in order."""

    state: Shaped[np.ndarray, "step ..."]
    """The task's own state: an int64 index on finite tasks, otherwise the flat observation."""
    action: Shaped[np.ndarray, "step ..."]
    """The action that was executed."""
    clean_reward: Float[np.ndarray, "step"]
    next_state: Shaped[np.ndarray, "step ..."]
    stage: Int[np.ndarray, "step"]
    """Position in the episode, from 0."""
    episode: Int[np.ndarray, "step"]
    """An id that no other episode of the run has."""
    terminated: Bool[np.ndarray, "step"]
    truncated: Bool[np.ndarray, "step"]

    @property
    def size(self) -> int:
        return len(self.stage)

    def select(self, rows: slice | np.ndarray) -> "Steps":
        return Steps(*(column[rows] for column in self))

    @staticmethod
    def of(rows: Sequence[tuple]) -> "Steps":
        return Steps(*map(np.array, zip(*rows, strict=True)))

    @staticmethod
    def join(batches: Sequence["Steps"]) -> "Steps":
        return Steps(*(np.concatenate(columns) for columns in zip(*batches, strict=True)))


def return_weights(
    stage: Int[np.ndarray, "step"], discount: float | None, horizon: int
) -> Float[np.ndarray, "step"]:
    """What each step's reward counts for in its episode's return. With average reward that is the mean."""
    if discount is None or discount == 1:
        return np.full(len(stage), 1.0 if discount is None else 1 / horizon)
    return discount**stage


class Transitions(NamedTuple):
    """Steps as a learner keeps them."""

    stage: Int[np.ndarray, "step"]
    state: Shaped[np.ndarray, "step ..."]
    action: Shaped[np.ndarray, "step ..."]
    reward: Float[np.ndarray, "step"]
    """As it came back from the attacker."""
    next_state: Shaped[np.ndarray, "step ..."]
    terminated: Bool[np.ndarray, "step"]

    @staticmethod
    def of(steps: Steps, reward: np.ndarray) -> "Transitions":
        return Transitions(steps.stage, steps.state, steps.action, reward, steps.next_state, steps.terminated)


class Quote(NamedTuple):
    """A promise: for this many whole episodes, each reward comes back as `clean + change[h, s, a]`."""

    change: Float[np.ndarray, "stage state action"]
    """On a task without a horizon it has one stage."""
    episodes: int = 2**62
    lowest: float = -np.inf
    highest: float = np.inf
    """The ledger adds these two. It moves no reward out of that range, or further out."""


Poison = Callable[[Steps], Float[np.ndarray, "step"]]
"""Every step that a victim takes goes through it once, and it gives the rewards to train on. It may also `quote()`."""
