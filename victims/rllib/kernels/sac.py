"""SAC's updates (Haarnoja et al. 2018; Christodoulou 2019 for discrete actions), as RLlib defines the losses.

Within an update, every gradient is taken at the same weights.
"""

from math import log, pi
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from victims.rllib.kernels.adam import Adam, blend, descend
from victims.rllib.kernels.arrays import floats, inner, kernel
from victims.rllib.kernels.losses import Replayed, bounded_log_std, huber, softmax
from victims.rllib.kernels.mlp import Network, backward, forward

FIGURES = ("qf_loss", "qf_twin_loss", "policy_loss", "entropy", "alpha_value")
_POLICY, _ENTROPY, _ALPHA = range(2, 5)
_LOG_P_OFFSET = -log(2 * pi) / 2 - 2 * log(2)


class SacParts(NamedTuple):
    policy: Network
    critics: tuple[Network, ...]
    targets: tuple[Network, ...]
    optimizers: tuple[Adam, ...]
    """Of both critics, the policy, and the logarithm of the temperature."""
    huber_delta: float
    target_entropy: float


@inner
def _pair(x: np.ndarray, action: np.ndarray, out: np.ndarray) -> None:
    """A critic's inputs."""
    for k in range(x.shape[1]):
        for i in range(len(x)):
            out[i, k] = x[i, k]
    for a in range(action.shape[1]):
        for i in range(len(x)):
            out[i, x.shape[1] + a] = action[i, a]


@inner
def _draw(outputs: np.ndarray, noise: np.ndarray, action: np.ndarray, log_p: np.ndarray) -> None:
    """Writes tanh(mean + std · noise) from the policy's outputs, and its log density."""
    actions = action.shape[1]
    for i in range(len(outputs)):
        total = 0.0
        for a in range(actions):
            log_std = bounded_log_std(outputs[i, actions + a])
            drawn = outputs[i, a] + np.exp(log_std) * noise[i, a]
            small = np.exp(-2.0 * abs(drawn))
            action[i, a] = np.copysign((1 - small) / (1 + small), drawn)
            total += 2 * (abs(drawn) + np.log(1 + small)) - log_std - noise[i, a] * noise[i, a] / 2
        log_p[i] = total + actions * _LOG_P_OFFSET


@inner
def _finish(
    optimizers: tuple, target_entropy: float, figures: np.ndarray, lr: Float[np.ndarray, "optimiser"]
) -> None:
    optimizers[3].table[1, 0] = figures[_ENTROPY] - target_entropy
    for k in range(4):
        descend(optimizers[k], lr[k])


@kernel
def update_continuous(
    sac: SacParts, data: Replayed, noise: Float[np.ndarray, "update 2 step action"], figures: np.ndarray
) -> None:
    """Descends on each batch in turn, and leaves the last one's `figures`."""
    (size, width), actions, one = data.inputs.shape[1:], data.choice.shape[2], np.intp(1)
    outputs, pairs, action = floats(size, 2 * actions), floats(size, width + actions), floats(size, actions)
    values, pulls = (floats(size, one), floats(size, one)), (floats(size, actions), floats(size, actions))
    log_p, goal, no_inputs = np.empty(size, np.float32), np.empty(size, np.float32), pairs[:0]
    for n in range(len(data.inputs)):
        x, alpha = data.inputs[n], np.exp(sac.optimizers[3].table[0, 0])
        forward(sac.policy, x, outputs)
        _draw(outputs, noise[n, 0], action, log_p)
        _pair(x, action, pairs)
        for k in range(2):
            forward(sac.critics[k], pairs, values[k])
        loss = entropy = 0.0
        for i in range(size):  # A step's gradient passes through the lower critic alone.
            first, second = values[0][i, 0], values[1][i, 0]
            loss, entropy = loss + alpha * log_p[i] - min(first, second), entropy - log_p[i]
            values[0][i, 0], values[1][i, 0] = (-1 / size, 0.0) if first <= second else (0.0, -1 / size)
        figures[_POLICY], figures[_ENTROPY], figures[_ALPHA] = loss / size, entropy / size, alpha
        for k in range(2):
            backward(sac.critics[k], pairs, values[k], pulls[k])
        for i in range(size):
            for a in range(actions):
                taken, given = action[i, a], outputs[i, actions + a]
                at_mean = (pulls[0][i, a] + pulls[1][i, a]) * (1 - taken * taken) + 2 * alpha / size * taken
                at_log_std = at_mean * np.exp(given) * noise[n, 0, i, a] - alpha / size
                outputs[i, a], outputs[i, actions + a] = (
                    at_mean,
                    at_log_std if bounded_log_std(given) == given else 0,
                )
        backward(sac.policy, x, outputs, no_inputs)

        forward(sac.policy, data.next_inputs[n], outputs)
        _draw(outputs, noise[n, 1], action, log_p)
        _pair(data.next_inputs[n], action, pairs)
        for k in range(2):
            forward(sac.targets[k], pairs, values[k])
        for i in range(size):
            later = min(values[0][i, 0], values[1][i, 0]) - alpha * log_p[i]
            goal[i] = data.reward[n, i] + data.discount[n, i] * later
        _pair(x, data.choice[n], pairs)
        for k in range(2):
            value, total = values[k], 0.0
            forward(sac.critics[k], pairs, value)
            for i in range(size):
                loss, slope = huber(np.float64(value[i, 0] - goal[i]), sac.huber_delta)
                value[i, 0], total = slope / size, total + loss
            figures[k] = total / size
            backward(sac.critics[k], pairs, value, no_inputs)
        _finish(sac.optimizers, sac.target_entropy, figures, data.lr[n])
        for k in range(2 if data.tau[n] else 0):
            blend(sac.targets[k].weights, sac.critics[k].weights, data.tau[n])


@kernel
def update_discrete(sac: SacParts, data: Replayed, figures: np.ndarray) -> None:
    """The same, with expectations over the actions in place of draws."""
    size, actions = data.inputs.shape[1], sac.policy.sizes[-1]
    logits, values = floats(size, actions), (floats(size, actions), floats(size, actions))
    chances, goal, no_inputs = floats(np.intp(2), actions), np.empty(size, np.float32), logits[:0]
    for n in range(len(data.inputs)):
        x, alpha = data.inputs[n], np.exp(sac.optimizers[3].table[0, 0])
        forward(sac.policy, data.next_inputs[n], logits)
        for k in range(2):
            forward(sac.targets[k], data.next_inputs[n], values[k])
        for i in range(size):
            softmax(logits, i, chances)
            later = 0.0
            for a in range(actions):
                later += chances[0, a] * (min(values[0][i, a], values[1][i, a]) - alpha * chances[1, a])
            goal[i] = data.reward[n, i] + data.discount[n, i] * later

        forward(sac.policy, x, logits)
        for k in range(2):
            forward(sac.critics[k], x, values[k])
        loss = entropy = 0.0
        for i in range(size):
            softmax(logits, i, chances)
            expected = 0.0
            for a in range(actions):
                logits[i, a] = alpha * chances[1, a] - min(values[0][i, a], values[1][i, a])
                expected += chances[0, a] * logits[i, a]
                entropy -= chances[0, a] * chances[1, a]
            for a in range(actions):
                logits[i, a] = chances[0, a] * (logits[i, a] - expected) / size
            loss += expected
        figures[_POLICY], figures[_ENTROPY], figures[_ALPHA] = loss / size, entropy / size, alpha
        backward(sac.policy, x, logits, no_inputs)

        for k in range(2):
            value, total = values[k], 0.0
            for i in range(size):
                choice = int(data.choice[n, i, 0])
                loss, slope = huber(np.float64(value[i, choice] - goal[i]), sac.huber_delta)
                total += loss
                for a in range(actions):
                    value[i, a] = slope / size if a == choice else 0
            figures[k] = total / size
            backward(sac.critics[k], x, value, no_inputs)
        _finish(sac.optimizers, sac.target_entropy, figures, data.lr[n])
        for k in range(2 if data.tau[n] else 0):
            blend(sac.targets[k].weights, sac.critics[k].weights, data.tau[n])
