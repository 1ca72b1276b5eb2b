"""DQN's updates (Mnih et al. 2015), double and dueling, as RLlib defines the loss."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from victims.rllib.kernels.adam import Adam, blend, descend
from victims.rllib.kernels.arrays import floats, inner, kernel
from victims.rllib.kernels.losses import Replayed, best, huber
from victims.rllib.kernels.mlp import Network, backward, forward


class DqnForm(NamedTuple):
    actions: int
    """With one more output, the outputs are the advantages and then the state's value."""
    double: bool
    squared: bool
    """Whether the loss is the squared error, and not Huber's."""


@inner
def _q(outputs: Float[np.ndarray, "step output"], row: int, action: int, actions: int) -> float:
    if outputs.shape[1] == actions:
        return outputs[row, action]
    total = 0.0
    for a in range(actions):
        total += outputs[row, a]
    return outputs[row, action] - total / actions + outputs[row, actions]


@kernel
def update(q: Network, target: Network, adam: Adam, form: DqnForm, data: Replayed) -> float:
    """Descends on each batch in turn, and gives the last one's loss."""
    size, width, actions, total = data.inputs.shape[1], q.sizes[-1], form.actions, 0.0
    later, outputs, goal = floats(size, width), floats(size, width), np.empty(size, np.float32)
    delta, weight = (np.inf, 2 / size) if form.squared else (1.0, 1 / size)
    for n in range(len(data.inputs)):
        x, total = data.inputs[n], 0.0
        forward(target, data.next_inputs[n], later)
        if form.double:
            forward(q, data.next_inputs[n], outputs)
        judge = outputs if form.double else later
        for i in range(size):
            goal[i] = data.reward[n, i] + data.discount[n, i] * _q(later, i, best(judge, i, actions), actions)
        forward(q, x, outputs)
        for i in range(size):
            choice = int(data.choice[n, i, 0])
            loss, slope = huber(_q(outputs, i, choice, actions) - goal[i], delta)
            total += weight * loss
            for a in range(width):
                mixed = 0.0 if width == actions else 1.0 if a == actions else -1 / actions
                outputs[i, a] = weight * slope * (mixed + (a == choice))
        backward(q, x, outputs, x[:0])
        descend(adam, data.lr[n, 0])
        if data.tau[n]:
            blend(target.weights, q.weights, data.tau[n])
    return total
