"""Backpropagation through a multilayer perceptron. A `delta` is the loss's gradient at a layer's output.

Most ReLU units of the last hidden layer are on for nearly all of a batch, or off for nearly all of it. Its delta
is therefore kept as `top @ usual + sparse`: the output's delta through the units that are usually on, which has
low rank, and corrections wherever a unit does otherwise. That is exact, and leaves `matmul` far more zeros to skip.

Constants are cast, because numba would compile a function anew for each literal that it is called with.
"""

import numpy as np
from jaxtyping import Float

from victims.rllib.kernels.matmul import kernel, matmul, matrix, transpose

_NARROW = 32
"""`matmul` is slow when its last axis is shorter."""
WORTH_SPLITTING = 128
"""The least width and batch size at which splitting off a low-rank part pays."""


@kernel
def _layer_gradient(
    x: np.ndarray, delta: np.ndarray, sparse: bool, spare: np.ndarray, out: np.ndarray
) -> None:
    """`out` takes `x.T @ delta`, and in its last row the sum of `delta`, which is the bias's gradient."""
    (rows, inputs), outputs = x.shape, delta.shape[1]
    zero, plain, none = np.intp(0), np.bool_(False), out[:0]
    if sparse or outputs < min(inputs, _NARROW):
        left, product = matrix(spare, zero, outputs, rows), matrix(spare, delta.size, outputs, inputs)
        transpose(delta, zero, zero, rows, outputs, left)
        matmul(left, x, plain, none, none, product)
        transpose(product, zero, zero, outputs, inputs, out)
    else:
        left = matrix(spare, zero, inputs, rows)
        transpose(x, zero, zero, rows, inputs, left)
        matmul(left, delta, plain, none, none, out[:inputs])
    total = out[inputs]
    for j in range(outputs):
        total[j] = 0
    for i in range(rows):
        for j in range(outputs):
            total[j] += delta[i, j]


@kernel
def _split(
    hidden: Float[np.ndarray, "step unit"], weight: Float[np.ndarray, "unit output"], delta: np.ndarray
) -> Float[np.ndarray, "output unit"]:
    """Turns `delta`, which has not been through the ReLU's derivative, into `sparse`, and returns `usual`."""
    rows, units = hidden.shape
    on, usual = np.zeros(units, np.float32), np.empty((weight.shape[1], units), np.float32)
    for i in range(rows):
        for j in range(units):
            on[j] += np.float32(hidden[i, j] > 0)
    for j in range(units):
        on[j] = 2 * on[j] > rows
        for k in range(len(usual)):
            usual[k, j] = on[j] * weight[j, k]
    for i in range(rows):
        for j in range(units):
            delta[i, j] *= np.float32(hidden[i, j] > 0) - on[j]
    return usual


@kernel
def backpropagate(
    weights: np.ndarray,
    sizes: np.ndarray,
    relu: bool,
    x: np.ndarray,
    trace: np.ndarray,
    top: np.ndarray,
    gradient: np.ndarray,
    last_inputs: int,
    scratch: np.ndarray,
) -> np.ndarray:
    """Fills `gradient` unless it is empty, and returns the gradient at the last few inputs.

    `scratch` takes two deltas, used in turn, then a transposed delta or input, and a transposed layer.
    """
    rows, last, flipped, plain, none = len(x), len(sizes) - 1, np.bool_(True), np.bool_(False), top[:0]
    start, at, widest = len(weights), np.intp(0), rows * last_inputs
    for layer in range(1, last):
        at, widest = at + rows * sizes[layer], max(widest, rows * sizes[layer])
    delta, usual, spare = top, none, scratch[2 * widest :]
    for layer in range(last, 0, -1):
        inputs, outputs = sizes[layer - 1], sizes[layer]
        start, at = start - (inputs + 1) * outputs, at - rows * inputs
        below = matrix(trace, at, rows, inputs) if layer > 1 else x
        if gradient.size:
            own = matrix(gradient, start, inputs + 1, outputs)
            _layer_gradient(below, delta, usual.size > 0, spare, own)
            if usual.size:
                through_top = np.empty((inputs + 1, len(usual)), np.float32)
                _layer_gradient(below, top, plain, spare, through_top)
                matmul(through_top, usual, plain, own, none, own)
        wanted = inputs if layer > 1 else last_inputs
        weight = matrix(weights, start, inputs, outputs)[inputs - wanted :]
        out = matrix(scratch, layer % 2 * widest, rows, wanted)
        if usual.size:
            shortcut = np.empty((wanted, len(usual)), np.float32)
            matmul(weight, usual, flipped, none, none, shortcut)
            matmul(top, shortcut, flipped, none, none, out)
        splits = relu and layer == last > 2 and outputs < _NARROW and min(rows, inputs) >= WORTH_SPLITTING
        gate = below if relu and layer > 1 and not splits else none
        matmul(delta, weight, flipped, out if usual.size else none, gate, out)
        delta, usual = out, _split(below, weight, out) if splits else none
        if layer > 1 and not relu:
            for i in range(rows):
                for j in range(inputs):
                    out[i, j] *= np.float32(1) - below[i, j] * below[i, j]
    return delta
