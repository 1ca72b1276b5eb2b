"""Adam (Kingma and Ba 2015) with gradient clipping, and Polyak averaging, each in one pass."""

import numpy as np

from victims.rllib.kernels.matmul import kernel
from victims.rllib.kernels.mlp import aligned_zeros

BETA_1, BETA_2 = 0.9, 0.999
_TINY = np.float32(1e-30)


@kernel
def _step(
    weights: np.ndarray,
    gradient: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    count: int,
    lr: float,
    epsilon: float,
    max_norm: float,
) -> None:
    scale = np.float32(1)
    if max_norm < np.inf:
        total = np.float32(0)
        for i in range(len(gradient)):
            total += gradient[i] * gradient[i]
        scale = np.float32(max_norm / max(np.sqrt(total) + 1e-6, max_norm))
    root = np.sqrt(1 - BETA_2 ** float(count))
    rate, floor = np.float32(lr * root / (1 - BETA_1 ** float(count))), np.float32(epsilon * root)
    for i in range(len(weights)):
        g = scale * gradient[i]
        m = mean[i] + np.float32(1 - BETA_1) * (g - mean[i])
        v = square[i] + np.float32(1 - BETA_2) * (g * g - square[i])
        weights[i] -= rate * m / (np.sqrt(v) + floor)
        # The moments of a dead unit would decay into subnormal numbers, on which CPUs are slow.
        mean[i] = np.float32(0) if abs(m) < _TINY else m
        square[i] = np.float32(0) if v < _TINY else v


@kernel
def blend(target: np.ndarray, source: np.ndarray, tau: float) -> None:
    share, rest = np.float32(tau), np.float32(1 - tau)
    for i in range(len(target)):
        target[i] = share * source[i] + rest * target[i]


class Adam:
    """The same steps as `torch.optim.Adam`, after the gradient is scaled down to at most `max_norm`."""

    def __init__(self, size: int, epsilon: float, max_norm: float | None = None) -> None:
        self.mean, self.square, self.count = aligned_zeros(size), aligned_zeros(size), 0
        self.epsilon, self.max_norm = epsilon, np.inf if max_norm is None else float(max_norm)

    def step(self, weights: np.ndarray, gradient: np.ndarray, lr: float) -> None:
        self.count += 1
        _step(weights, gradient, self.mean, self.square, self.count, lr, self.epsilon, self.max_norm)
