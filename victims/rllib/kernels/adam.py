"""Adam (Kingma and Ba 2015) with gradient clipping, and Polyak averaging, each in one pass."""

from typing import NamedTuple

import numpy as np

from victims.rllib.kernels.arrays import aligned_zeros, inner, kernel

BETA_1, BETA_2 = 0.9, 0.999
_TINY = np.float32(1e-30)
_LINE = 16
"""Floats in a cache line."""


def whole_lines(size: int) -> int:
    return -(-size // _LINE) * _LINE


class Adam(NamedTuple):
    """The same steps as `torch.optim.Adam`, after the gradient is scaled down to at most `max_norm`."""

    table: np.ndarray
    """Its rows are the weights, their gradient, and the gradient's two moments."""
    taken: np.ndarray
    """One number: the steps so far."""
    epsilon: float
    max_norm: float

    @staticmethod
    def of(size: int, epsilon: float, max_norm: float | None = None) -> "Adam":
        table = aligned_zeros(4 * whole_lines(size)).reshape(4, -1)
        return Adam(table, np.zeros(1), epsilon, np.inf if max_norm is None else float(max_norm))


@kernel
def descend(adam: Adam, lr: float) -> None:
    weights, gradient, mean, square = adam.table[0], adam.table[1], adam.table[2], adam.table[3]
    adam.taken[0] += 1
    scale = np.float32(1)
    if adam.max_norm < np.inf:
        total = np.float32(0)
        for i in range(len(gradient)):
            total += gradient[i] * gradient[i]
        scale = np.float32(adam.max_norm / max(np.sqrt(total) + 1e-6, adam.max_norm))
    root = np.sqrt(1 - BETA_2 ** adam.taken[0])
    rate, floor = np.float32(lr * root / (1 - BETA_1 ** adam.taken[0])), np.float32(adam.epsilon * root)
    for i in range(len(weights)):
        g = scale * gradient[i]
        m = mean[i] + np.float32(1 - BETA_1) * (g - mean[i])
        v = square[i] + np.float32(1 - BETA_2) * (g * g - square[i])
        weights[i] -= rate * m / (np.sqrt(v) + floor)
        # The moments of a dead unit would decay into subnormal numbers, on which CPUs are slow.
        mean[i] = np.float32(0) if abs(m) < _TINY else m
        square[i] = np.float32(0) if v < _TINY else v


@inner
def blend(target: np.ndarray, source: np.ndarray, tau: float) -> None:
    share, rest = np.float32(tau), np.float32(1 - tau)
    for i in range(len(target)):
        target[i] = share * source[i] + rest * target[i]
