"""PPO's advantages and updates (Schulman et al. 2016, 2017), as RLlib defines the loss."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from victims.rllib.kernels.adam import Adam, descend
from victims.rllib.kernels.arrays import floats, inner, kernel
from victims.rllib.kernels.losses import softmax
from victims.rllib.kernels.mlp import Network, backward, forward

LOSSES = ("policy_loss", "vf_loss", "entropy", "mean_kl_loss")
_POLICY, _VALUE, _ENTROPY, _KL = range(4)
_GAUSSIAN_ENTROPY = 0.5 * np.log(2 * np.pi * np.e)


class EpochData(NamedTuple):
    """A batch, with all that stays fixed during the epochs over it."""

    inputs: Float[np.ndarray, "step number"]
    choice: Float[np.ndarray, "step action"]
    """A discrete action is one column."""
    advantage: Float[np.ndarray, "step"]
    value_target: Float[np.ndarray, "step"]
    old: Float[np.ndarray, "step action"]
    """The log probabilities, or the means, of the policy that played."""
    old_log_std: Float[np.ndarray, "action"]
    """Empty for discrete actions."""
    clip: float
    value_clip: float
    value_weight: float
    entropy_weight: float
    kl_weight: float


@kernel
def advantages(
    errors: Float[np.ndarray, "step"], following: Int[np.ndarray, "step"], decay: float
) -> Float[np.ndarray, "step"]:
    """Discounted sums of the temporal-difference errors, along each step's `following` one until that is -1."""
    sums = np.empty(len(errors), np.float32)
    for i in range(len(sums) - 1, -1, -1):
        sums[i] = errors[i] if following[i] < 0 else errors[i] + decay * sums[following[i]]
    return sums


@inner
def _surrogate(log_ratio: float, advantage: float, clip: float) -> tuple[float, float]:
    """The clipped loss of one step, and its derivative in the log probability."""
    ratio = np.exp(log_ratio)
    clipped = ratio > 1 + clip if advantage > 0 else ratio < 1 - clip
    loss = -advantage * (min(max(ratio, 1 - clip), 1 + clip) if clipped else ratio)
    return loss, 0.0 if clipped else loss


# Each function below takes a minibatch's network outputs and its `rows` in the whole batch. It writes its terms
# of `losses`, and replaces the outputs by the total loss's gradient at them.


@inner
def _value_gradient(values: np.ndarray, rows: np.ndarray, data: EpochData, losses: np.ndarray) -> None:
    total, factor = 0.0, 2 * data.value_weight / len(rows)
    for i in range(len(rows)):
        error = values[i, 0] - data.value_target[rows[i]]
        total += data.value_clip if error * error > data.value_clip else error * error
        values[i, 0] = 0 if error * error > data.value_clip else factor * error
    losses[_VALUE] = total / len(rows)


@inner
def _categorical_gradient(logits: np.ndarray, rows: np.ndarray, data: EpochData, losses: np.ndarray) -> None:
    share, actions, old_log_p = 1 / len(rows), range(logits.shape[1]), data.old
    chances, surrogate, entropies, kl = floats(np.intp(2), logits.shape[1]), 0.0, 0.0, 0.0
    for i in range(len(rows)):
        softmax(logits, i, chances)
        row, entropy = rows[i], 0.0
        choice = int(data.choice[row, 0])
        for a in actions:
            entropy -= chances[0, a] * chances[1, a]
        loss, slope = _surrogate(chances[1, choice] - old_log_p[row, choice], data.advantage[row], data.clip)
        surrogate, entropies = surrogate + loss, entropies + entropy
        for a in actions:
            p, log_p, old = chances[0, a], chances[1, a], np.exp(old_log_p[row, a])
            kl += old * (old_log_p[row, a] - log_p)
            pull = slope * ((a == choice) - p) + data.entropy_weight * p * (log_p + entropy)
            logits[i, a] = share * (pull + data.kl_weight * (p - old))
    losses[_POLICY], losses[_ENTROPY], losses[_KL] = share * surrogate, share * entropies, share * kl


@inner
def _gaussian_gradient(
    mean: np.ndarray,
    rows: np.ndarray,
    data: EpochData,
    losses: np.ndarray,
    log_std: np.ndarray,
    log_std_gradient: np.ndarray,
) -> None:
    """It also fills `log_std_gradient`."""
    share, actions, choice, old_mean = 1 / len(rows), range(len(log_std)), data.choice, data.old
    precision, narrowing, surrogate, kl = floats(np.intp(2), len(log_std)), 0.0, 0.0, 0.0
    losses[_ENTROPY] = 0
    for a in actions:
        precision[0, a], precision[1, a] = np.exp(-2.0 * log_std[a]), np.exp(-2.0 * data.old_log_std[a])
        narrowing += data.old_log_std[a] - log_std[a]
        losses[_ENTROPY] += log_std[a] + _GAUSSIAN_ENTROPY
        log_std_gradient[a] = -data.entropy_weight
    for i in range(len(rows)):
        row, log_ratio = rows[i], narrowing
        for a in actions:
            gap, old_gap = choice[row, a] - mean[i, a], choice[row, a] - old_mean[row, a]
            log_ratio += (old_gap * old_gap * precision[1, a] - gap * gap * precision[0, a]) / 2
        loss, slope = _surrogate(log_ratio, data.advantage[row], data.clip)
        surrogate += loss
        for a in actions:
            gap, moved, own = choice[row, a] - mean[i, a], mean[i, a] - old_mean[row, a], precision[0, a]
            spread = (1 / precision[1, a] + moved * moved) * own
            kl += (spread - 1) / 2
            mean[i, a] = share * own * (slope * gap + data.kl_weight * moved)
            log_std_gradient[a] += share * (slope * (gap * gap * own - 1) + data.kl_weight * (1 - spread))
    losses[_POLICY], losses[_KL] = share * surrogate, share * kl - narrowing


@kernel
def update(
    policy: Network,
    critic: Network,
    log_std: np.ndarray,
    log_std_gradient: np.ndarray,
    adam: Adam,
    data: EpochData,
    minibatches: Int[np.ndarray, "minibatch row"],
    lr: float,
    losses: np.ndarray,
) -> None:
    """Descends on each minibatch in turn, and leaves the last one's `losses`."""
    size, width = minibatches.shape[1], data.inputs.shape[1]
    x, outputs, values = floats(size, width), floats(size, policy.sizes[-1]), floats(size, critic.sizes[-1])
    no_inputs = x[:0]
    for number in range(len(minibatches)):
        rows = minibatches[number]
        for i in range(size):
            for k in range(width):
                x[i, k] = data.inputs[rows[i], k]
        forward(policy, x, outputs)
        if len(log_std):
            _gaussian_gradient(outputs, rows, data, losses, log_std, log_std_gradient)
        else:
            _categorical_gradient(outputs, rows, data, losses)
        backward(policy, x, outputs, no_inputs)
        forward(critic, x, values)
        _value_gradient(values, rows, data, losses)
        backward(critic, x, values, no_inputs)
        descend(adam, lr)
