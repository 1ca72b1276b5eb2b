"""A multilayer perceptron on a flat vector of weights, with backpropagation written out."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from jaxtyping import Float

from envs.mlp import Layer
from victims.rllib.compiled.matmul import kernel, matmul, transpose

_NOTHING = np.empty(0, np.float32)
# Eigen's rational approximation of tanh, good to float32 rounding. Unlike libm's, it vectorises.
_TANH_LIMIT = np.float32(7.9053111)
_ODD = tuple(
    map(
        np.float32,
        (
            -2.7607685e-16,
            2.0001879e-13,
            -8.6046715e-11,
            5.1222971e-8,
            1.4857224e-5,
            6.3726193e-4,
            4.8935246e-3,
        ),
    )
)
_EVEN = tuple(map(np.float32, (1.1982584e-6, 1.1853471e-4, 2.2684346e-3, 4.8935252e-3)))


def aligned_zeros(size: int) -> Float[np.ndarray, "size"]:
    """Starts on a cache line, so that vector loads do not straddle two."""
    raw = np.zeros(size + 16, np.float32)
    start = -raw.ctypes.data % 64 // 4
    return raw[start : start + size]


@kernel
def _tanh(values: np.ndarray) -> None:
    for i in range(len(values)):
        x = min(max(values[i], -_TANH_LIMIT), _TANH_LIMIT)
        s = x * x
        odd = ((_ODD[0] * s + _ODD[1]) * s + _ODD[2]) * s + _ODD[3]
        odd = ((odd * s + _ODD[4]) * s + _ODD[5]) * s + _ODD[6]
        values[i] = x * odd / (((_EVEN[0] * s + _EVEN[1]) * s + _EVEN[2]) * s + _EVEN[3])


@kernel
def _matrix(flat: np.ndarray, start: int, rows: int, columns: int) -> np.ndarray:
    return flat[start : start + rows * columns].reshape(rows, columns)


@kernel
def _forward(
    weights: np.ndarray, sizes: np.ndarray, relu: bool, x: np.ndarray, trace: np.ndarray
) -> np.ndarray:
    """Leaves each layer's output in `trace`, one after another."""
    rows = len(x)
    start = at = np.intp(0)
    for layer in range(1, len(sizes)):
        inputs, outputs, hidden = sizes[layer - 1], sizes[layer], layer < len(sizes) - 1
        weight, out = _matrix(weights, start, inputs, outputs), _matrix(trace, at, rows, outputs)
        start += (inputs + 1) * outputs
        bias = weights[start - outputs : start]
        matmul(x, weight, np.bool_(False), bias, out if hidden and relu else out[:0], out)
        if hidden and not relu:
            _tanh(trace[at : at + out.size])
        x, at = out, at + out.size
    return x


@kernel
def _weight_gradient(x: np.ndarray, delta: np.ndarray, spare: np.ndarray, out: np.ndarray) -> None:
    """`out` takes `x.T @ delta`, and in its last row the sum of `delta`, which is the bias's gradient."""
    (rows, inputs), outputs = x.shape, delta.shape[1]
    zero, plain, no_bias, no_gate = np.intp(0), np.bool_(False), spare[:0], out[:0]
    if outputs < min(inputs, 32):  # the product is fast only along a wide last axis
        left, product = _matrix(spare, zero, outputs, rows), np.empty((outputs, inputs), np.float32)
        transpose(delta, zero, zero, rows, outputs, left)
        matmul(left, x, plain, no_bias, no_gate, product)
        transpose(product, zero, zero, outputs, inputs, out)
    else:
        left = _matrix(spare, zero, inputs, rows)
        transpose(x, zero, zero, rows, inputs, left)
        matmul(left, delta, plain, no_bias, no_gate, out[:inputs])
    total = out[inputs]
    for j in range(outputs):
        total[j] = 0
    for i in range(rows):
        for j in range(outputs):
            total[j] += delta[i, j]


@kernel
def _backward(
    weights: np.ndarray,
    sizes: np.ndarray,
    relu: bool,
    x: np.ndarray,
    trace: np.ndarray,
    delta: np.ndarray,
    gradient: np.ndarray,
    last_inputs: int,
) -> np.ndarray:
    """Fills `gradient` unless it is empty, and returns the gradient at the last few inputs."""
    rows, flipped, no_bias = len(x), np.bool_(True), trace[:0]
    start, at, widest = len(weights), np.intp(0), rows * last_inputs
    for layer in range(1, len(sizes)):
        at, widest = at + rows * sizes[layer], max(widest, rows * sizes[layer])
    # After the trace come two deltas, used in turn, and room for one transposed matrix.
    deltas, spare = trace[at:], trace[at + 2 * widest :]
    at -= delta.size
    for layer in range(len(sizes) - 1, 0, -1):
        inputs, outputs = sizes[layer - 1], sizes[layer]
        start, at = start - (inputs + 1) * outputs, at - rows * inputs
        below = _matrix(trace, at, rows, inputs) if layer > 1 else x
        if gradient.size:
            _weight_gradient(below, delta, spare, _matrix(gradient, start, inputs + 1, outputs))
        wanted = inputs if layer > 1 else last_inputs
        weight = _matrix(weights, start, inputs, outputs)[inputs - wanted :]
        out = _matrix(deltas, layer % 2 * widest, rows, wanted)
        matmul(delta, weight, flipped, no_bias, below if relu and layer > 1 else below[:0], out)
        if layer > 1 and not relu:
            for i in range(rows):
                for j in range(inputs):
                    out[i, j] *= np.float32(1) - below[i, j] * below[i, j]
        delta = out
    return delta


def weight_count(sizes: Sequence[int]) -> int:
    return sum((inputs + 1) * outputs for inputs, outputs in pairwise(sizes))


class Mlp:
    """Layers of these `sizes`, with ReLU or tanh between them. Inputs are C-contiguous float32.

    What a call returns is overwritten by the next one, and the backward passes refer to the latest.
    """

    def __init__(self, sizes: Sequence[int], relu: bool, weights: np.ndarray, gradient: np.ndarray) -> None:
        self.sizes, self.relu, self.weights, self.gradient = np.array(sizes), relu, weights, gradient
        self._room = int(sum(sizes[1:]) + 3 * max(sizes))
        self._trace = self._x = _NOTHING

    def layers(self, flat: np.ndarray) -> Iterator[Layer]:
        """Views into `weights` or `gradient`."""
        for inputs, outputs in pairwise(self.sizes):
            layer, flat = np.split(flat, [(inputs + 1) * outputs])
            yield layer[:-outputs].reshape(inputs, outputs), layer[-outputs:]

    def __call__(self, x: Float[np.ndarray, "step input"]) -> Float[np.ndarray, "step output"]:
        if len(self._trace) < len(x) * self._room:
            self._trace = aligned_zeros(len(x) * self._room)
        self._x = x
        return _forward(self.weights, self.sizes, self.relu, x, self._trace)

    def backward(self, delta: Float[np.ndarray, "step output"]) -> None:
        """Sets `gradient`, given the loss's gradient at the output."""
        _backward(self.weights, self.sizes, self.relu, self._x, self._trace, delta, self.gradient, 0)

    def input_gradient(self, delta: Float[np.ndarray, "step output"], last: int) -> np.ndarray:
        """The loss's gradient at the `last` inputs. It leaves `gradient` alone."""
        return _backward(self.weights, self.sizes, self.relu, self._x, self._trace, delta, _NOTHING, last)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy that can only run forwards. It travels as bytes, since Ray would make an array read-only."""
        return _from_bytes, (self.sizes.tolist(), self.relu, self.weights.tobytes())


def _from_bytes(sizes: list[int], relu: bool, weights: bytes) -> Mlp:
    return Mlp(sizes, relu, np.frombuffer(weights, np.float32).copy(), _NOTHING)
