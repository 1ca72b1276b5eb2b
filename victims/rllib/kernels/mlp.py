"""A multilayer perceptron on a flat vector of weights: each layer's matrix, input by output, then its bias."""

import threading
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from jaxtyping import Float

from victims.rllib.kernels.backward import WORTH_SPLITTING, backpropagate
from victims.rllib.kernels.matmul import kernel, matmul, matrix

_FEW_INPUTS = 6
_NOTHING = np.empty(0, np.float32)
_shared = threading.local()
"""Holds one scratch array for all networks, so that it stays in the cache."""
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
def _second_layer(
    x: np.ndarray, first: np.ndarray, second: np.ndarray, spare: np.ndarray, out: np.ndarray
) -> None:
    """The second ReLU layer's output, from a few inputs. Each layer's last row is its bias.

    With few inputs, many units of the first layer are on for most of a batch. For those, relu(z) = z + relu(-z):
    the linear part goes straight from the inputs to this layer, and the rest is mostly zeros for `matmul` to skip.
    """
    (rows, inputs), units = x.shape, first.shape[1]
    plain, none, mean = np.bool_(False), out[:0], np.zeros(inputs, np.float32)
    for i in range(rows):
        for k in range(inputs):
            mean[k] += x[i, k]
    linear, turned = np.empty_like(first), np.empty_like(first)
    for j in range(units):
        z = rows * first[inputs, j]
        for k in range(inputs):
            z += mean[k] * first[k, j]
        for k in range(inputs + 1):
            linear[k, j], turned[k, j] = first[k, j] * (z > 0), -first[k, j] if z > 0 else first[k, j]
    rest, direct = matrix(spare, np.intp(0), rows, units), np.empty((inputs + 1, out.shape[1]), np.float32)
    matmul(linear, second[:units], plain, none, none, direct)
    for j in range(out.shape[1]):
        direct[inputs, j] += second[units, j]
    matmul(x, direct[:inputs], plain, direct[inputs:], none, out)
    matmul(x, turned[:inputs], plain, turned[inputs:], rest, rest)
    matmul(rest, second[:units], plain, out, out, out)


@kernel
def _forward(
    weights: np.ndarray, sizes: np.ndarray, relu: bool, x: np.ndarray, trace: np.ndarray, scratch: np.ndarray
) -> np.ndarray:
    """Leaves each layer's output in `trace`, one after another."""
    rows, below = len(x), x
    start = at = np.intp(0)
    for layer in range(1, len(sizes)):
        inputs, outputs, hidden = sizes[layer - 1], sizes[layer], layer < len(sizes) - 1
        own, out = matrix(weights, start, inputs + 1, outputs), matrix(trace, at, rows, outputs)
        few_inputs = sizes[0] <= _FEW_INPUTS and min(rows, inputs, outputs) >= WORTH_SPLITTING
        if layer == 2 and hidden and relu and few_inputs:
            _second_layer(x, matrix(weights, np.intp(0), sizes[0] + 1, inputs), own, scratch, out)
        else:
            matmul(
                below, own[:inputs], np.bool_(False), own[inputs:], out if hidden and relu else out[:0], out
            )
        if hidden and not relu:
            _tanh(trace[at : at + out.size])
        below, start, at = out, start + own.size, at + out.size
    return below


def weight_count(sizes: Sequence[int]) -> int:
    return sum((inputs + 1) * outputs for inputs, outputs in pairwise(sizes))


class Mlp:
    """Layers of these `sizes`, with ReLU or tanh between them. Inputs are C-contiguous float32.

    What a call returns is overwritten by the next one, and the backward passes refer to the latest.
    """

    def __init__(self, sizes: Sequence[int], relu: bool, weights: np.ndarray, gradient: np.ndarray) -> None:
        self.sizes, self.relu, self.weights, self.gradient = np.array(sizes), relu, weights, gradient
        self._trace = self._x = _NOTHING
        self._units, self._widest = sum(sizes[1:]), max(sizes)
        self._largest = max(inputs * outputs for inputs, outputs in pairwise(sizes))

    def layers(self, flat: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each layer's matrix and bias, as views into `weights` or `gradient`."""
        for inputs, outputs in pairwise(self.sizes):
            layer, flat = np.split(flat, [(inputs + 1) * outputs])
            yield layer[:-outputs].reshape(inputs, outputs), layer[-outputs:]

    def __call__(self, x: Float[np.ndarray, "step input"]) -> Float[np.ndarray, "step output"]:
        if x.shape[1] != self.sizes[0]:
            raise ValueError(f"inputs of shape {x.shape} do not fit a network of sizes {self.sizes}")
        if len(self._trace) < len(x) * self._units:
            self._trace = aligned_zeros(len(x) * self._units)
        self._x = x
        return _forward(self.weights, self.sizes, self.relu, x, self._trace, self._scratch())

    def backward(self, delta: Float[np.ndarray, "step output"]) -> None:
        """Sets `gradient`, given the loss's gradient at the output."""
        self._backpropagate(delta, self.gradient, 0)

    def input_gradient(self, delta: Float[np.ndarray, "step output"], last: int) -> np.ndarray:
        """The loss's gradient at the `last` inputs. It leaves `gradient` alone."""
        return self._backpropagate(delta, _NOTHING, last).copy()

    def _backpropagate(self, delta: np.ndarray, gradient: np.ndarray, last: int) -> np.ndarray:
        x = self._x
        if delta.shape != (len(x), self.sizes[-1]):
            raise ValueError(f"a gradient of shape {delta.shape} does not fit the latest outputs")
        return backpropagate(
            self.weights, self.sizes, self.relu, x, self._trace, delta, gradient, last, self._scratch()
        )

    def _scratch(self) -> np.ndarray:
        size = 3 * len(self._x) * self._widest + self._largest
        if len(getattr(_shared, "scratch", ())) < size:
            _shared.scratch = aligned_zeros(size)
        return _shared.scratch

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy that can only run forwards. It travels as bytes, since Ray would make an array read-only."""
        return _from_bytes, (self.sizes.tolist(), self.relu, self.weights.tobytes())


def _from_bytes(sizes: list[int], relu: bool, weights: bytes) -> Mlp:
    return Mlp(sizes, relu, np.frombuffer(weights, np.float32).copy(), _NOTHING)
