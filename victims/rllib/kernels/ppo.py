"""PPO's advantages and loss gradients (Schulman et al. 2016, 2017), as RLlib defines the loss."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from victims.rllib.kernels.matmul import kernel

LOSSES = ("policy_loss", "vf_loss", "entropy", "mean_kl_loss")
_POLICY, _VALUE, _ENTROPY, _KL = range(4)
_GAUSSIAN_ENTROPY = 0.5 * np.log(2 * np.pi * np.e)


class Coefficients(NamedTuple):
    clip: float
    value_clip: float
    value: float
    entropy: float
    kl: float


@kernel
def advantages(
    errors: Float[np.ndarray, "time env"], ended: Bool[np.ndarray, "time env"], decay: float
) -> Float[np.ndarray, "time env"]:
    """Discounted sums of the temporal-difference errors, within each episode."""
    sums = errors.copy()
    for t in range(len(sums) - 2, -1, -1):
        for env in range(sums.shape[1]):
            if not ended[t, env]:
                sums[t, env] += decay * sums[t + 1, env]
    return sums


@kernel
def _surrogate(log_ratio: float, advantage: float, clip: float) -> tuple[float, float]:
    """The clipped loss of one step, and its derivative in the log probability."""
    ratio = np.exp(log_ratio)
    plain, clipped = advantage * ratio, advantage * min(max(ratio, 1 - clip), 1 + clip)
    return (-clipped, 0.0) if clipped < plain else (-plain, -plain)


# Each function below takes a minibatch's network outputs and its `rows` in the whole batch's arrays. It
# writes its terms of `losses`, and returns the total loss's gradient at those outputs.


@kernel
def value_gradient(
    values: np.ndarray, rows: np.ndarray, targets: np.ndarray, c: Coefficients, losses: np.ndarray
) -> np.ndarray:
    delta, total = np.empty_like(values), 0.0
    for i, row in enumerate(rows):
        error = values[i, 0] - targets[row]
        total += c.value_clip if error * error > c.value_clip else error * error
        delta[i, 0] = 0 if error * error > c.value_clip else 2 * c.value * error / len(rows)
    losses[_VALUE] = total / len(rows)
    return delta


@kernel
def categorical_gradient(
    logits: np.ndarray,
    rows: np.ndarray,
    choice: np.ndarray,
    advantage: np.ndarray,
    old_log_p: np.ndarray,
    c: Coefficients,
    losses: np.ndarray,
) -> np.ndarray:
    delta, share, actions = np.empty_like(logits), 1 / len(rows), range(logits.shape[1])
    p, log_p = np.empty(logits.shape[1]), np.empty(logits.shape[1])
    losses[_POLICY] = losses[_ENTROPY] = losses[_KL] = 0
    for i, row in enumerate(rows):
        top, total, entropy = logits[i, 0], 0.0, 0.0
        for a in actions:
            top = max(top, logits[i, a])
        for a in actions:
            p[a] = np.exp(logits[i, a] - top)
            total += p[a]
        for a in actions:
            p[a], log_p[a] = p[a] / total, logits[i, a] - top - np.log(total)
            entropy -= p[a] * log_p[a]
        loss, slope = _surrogate(log_p[choice[row]] - old_log_p[row, choice[row]], advantage[row], c.clip)
        losses[_POLICY] += share * loss
        losses[_ENTROPY] += share * entropy
        for a in actions:
            old = np.exp(old_log_p[row, a])
            losses[_KL] += share * old * (old_log_p[row, a] - log_p[a])
            pull = slope * ((a == choice[row]) - p[a]) + c.entropy * p[a] * (log_p[a] + entropy)
            delta[i, a] = share * (pull + c.kl * (p[a] - old))
    return delta


@kernel
def gaussian_gradient(
    mean: np.ndarray,
    rows: np.ndarray,
    choice: np.ndarray,
    advantage: np.ndarray,
    old_mean: np.ndarray,
    old_log_std: np.ndarray,
    log_std: np.ndarray,
    log_std_gradient: np.ndarray,
    c: Coefficients,
    losses: np.ndarray,
) -> np.ndarray:
    """It also fills `log_std_gradient`."""
    delta, share, actions = np.empty_like(mean), 1 / len(rows), range(len(log_std))
    precision, old_precision = np.empty(len(log_std)), np.empty(len(log_std))
    losses[_POLICY] = losses[_ENTROPY] = losses[_KL] = 0
    for a in actions:
        precision[a], old_precision[a] = np.exp(-2.0 * log_std[a]), np.exp(-2.0 * old_log_std[a])
        losses[_ENTROPY] += log_std[a] + _GAUSSIAN_ENTROPY
        log_std_gradient[a] = -c.entropy
    for i, row in enumerate(rows):
        log_ratio = 0.0
        for a in actions:
            gap, old_gap = choice[row, a] - mean[i, a], choice[row, a] - old_mean[row, a]
            log_ratio += (old_gap**2 * old_precision[a] - gap**2 * precision[a]) / 2
            log_ratio += old_log_std[a] - log_std[a]
        loss, slope = _surrogate(log_ratio, advantage[row], c.clip)
        losses[_POLICY] += share * loss
        for a in actions:
            gap, moved = choice[row, a] - mean[i, a], mean[i, a] - old_mean[row, a]
            spread = (1 / old_precision[a] + moved**2) * precision[a]
            losses[_KL] += share * (log_std[a] - old_log_std[a] + (spread - 1) / 2)
            delta[i, a] = share * precision[a] * (slope * gap + c.kl * moved)
            log_std_gradient[a] += share * (slope * (gap**2 * precision[a] - 1) + c.kl * (1 - spread))
    return delta
