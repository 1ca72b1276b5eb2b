"""What the losses of several algorithms share."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from victims.rllib.kernels.arrays import inner

MIN_LOG_STD, MAX_LOG_STD = -5, 2


class Replayed(NamedTuple):
    """What each of a run of off-policy updates is given."""

    inputs: Float[np.ndarray, "update step number"]
    choice: Float[np.ndarray, "update step action"]
    """A discrete action is one column."""
    reward: Float[np.ndarray, "update step"]
    next_inputs: Float[np.ndarray, "update step number"]
    discount: Float[np.ndarray, "update step"]
    """0 where the step terminated."""
    lr: Float[np.ndarray, "update optimiser"]
    tau: Float[np.ndarray, "update"]
    """How far the target networks move after it."""


@inner
def huber(error: float, delta: float) -> tuple[float, float]:
    """The loss, and its derivative."""
    slope = delta if error > delta else -delta if error < -delta else error
    return slope * (error - slope / 2), slope


@inner
def softmax(logits: Float[np.ndarray, "step action"], row: int, out: Float[np.ndarray, "2 action"]) -> None:
    """Writes one row's probabilities, and their logarithms."""
    top, total, actions = logits[row, 0], 0.0, range(logits.shape[1])
    for a in actions:
        top = max(top, logits[row, a])
    for a in actions:
        out[0, a] = np.exp(logits[row, a] - top)
        total += out[0, a]
    shift = top + np.log(total)
    for a in actions:
        out[0, a], out[1, a] = out[0, a] / total, logits[row, a] - shift


@inner
def best(scores: Float[np.ndarray, "step output"], row: int, actions: int) -> int:
    """The first of the row's highest scores among its first `actions`."""
    found = 0
    for a in range(1, actions):
        if scores[row, a] > scores[row, found]:
            found = a
    return found


@inner
def bounded_log_std(output: np.float32) -> np.float32:
    """RLlib's bounds on the policy of SAC."""
    return min(max(output, np.float32(MIN_LOG_STD)), np.float32(MAX_LOG_STD))
