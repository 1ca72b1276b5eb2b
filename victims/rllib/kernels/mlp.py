"""A multilayer perceptron on a flat vector of weights: each layer's matrix, input by output, then its bias.

Everything is C-contiguous float32. A `delta` is the loss's gradient at a layer's output.
"""

import threading
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from victims.rllib.kernels.arrays import aligned_zeros, inner, kernel, matrix
from victims.rllib.kernels.products import (
    BLOCK,
    block_of,
    input_gradient,
    pruned_gradients,
    switching_units,
    weight_gradient,
)

_WIDE, _FEW_OUTPUTS, _MOST_KEPT = 128, 16, 0.8
"""Pruning pays from this width and batch size, with few outputs, and if it leaves at most this share of the units."""
_NOTHING = np.empty(0, np.float32)
_shared = threading.local()
"""Holds one scratch array for all networks, so that it stays in the cache."""
# Eigen's rational approximation of tanh, good to float32 rounding. Unlike libm's, it vectorises.
_TANH_LIMIT = np.float32(7.9053111)
_ODD = np.array(
    [-2.7607685e-16, 2.0001879e-13, -8.6046715e-11, 5.1222971e-8, 1.4857224e-5, 6.3726193e-4, 4.8935246e-3],
    "f",
)
_EVEN = np.array([1.1982584e-6, 1.1853471e-4, 2.2684346e-3, 4.8935252e-3], "f")


class Network(NamedTuple):
    """An `Mlp` as the kernels take it."""

    weights: np.ndarray
    gradient: np.ndarray
    sizes: np.ndarray
    relu: bool
    ones: int
    """A row of inputs starts with the positions of this many ones. Its other numbers are the last inputs."""
    trace: np.ndarray
    """The hidden layers' outputs in the latest forward pass."""
    scratch: np.ndarray


@inner
def _tanh(x: np.float32) -> np.float32:
    x = min(max(x, -_TANH_LIMIT), _TANH_LIMIT)
    s = x * x
    odd = ((_ODD[0] * s + _ODD[1]) * s + _ODD[2]) * s + _ODD[3]
    odd = ((odd * s + _ODD[4]) * s + _ODD[5]) * s + _ODD[6]
    return x * odd / (((_EVEN[0] * s + _EVEN[1]) * s + _EVEN[2]) * s + _EVEN[3])


@inner
def _entry(x: np.ndarray, row: int, column: int, ones: int, inputs: int) -> tuple[int, np.float32]:
    """The input that a number stands for, and that input's value."""
    if column < ones:
        return int(x[row, column]), np.float32(1)
    return inputs - x.shape[1] + column, x[row, column]


@kernel
def forward(net: Network, x: Float[np.ndarray, "step number"], top: Float[np.ndarray, "step output"]) -> None:
    """Writes the outputs to `top`."""
    rows, last, below = len(x), len(net.sizes) - 1, x
    start = at = np.intp(0)
    for layer in range(1, last + 1):
        inputs, outputs = net.sizes[layer - 1], net.sizes[layer]
        weight, out = matrix(net.weights, start, inputs, outputs), top
        bias = net.weights[start + weight.size :]
        if layer < last:
            out = matrix(net.trace, at, rows, outputs)
        if layer == 1 and net.ones:
            for i in range(rows):
                for j in range(outputs):
                    out[i, j] = 0
                for column in range(x.shape[1]):
                    k, value = _entry(x, i, column, net.ones, inputs)
                    for j in range(outputs):
                        out[i, j] += value * weight[k, j]
        else:
            block = block_of(rows, weight)
            for first in range(0, rows, block):
                np.dot(below[first : first + block], weight, out[first : first + block])
        if layer == last:
            for j in range(outputs):
                for i in range(rows):
                    out[i, j] += bias[j]
        elif net.relu:
            for i in range(rows):
                for j in range(outputs):
                    z = out[i, j] + bias[j]
                    out[i, j] = np.float32(0) if z <= 0 else z
        else:
            for i in range(rows):
                for j in range(outputs):
                    out[i, j] = _tanh(out[i, j] + bias[j])
        below, start, at = out, start + weight.size + outputs, at + out.size


@kernel
def backward(
    net: Network, x: np.ndarray, top: np.ndarray, at_inputs: Float[np.ndarray, "step input"]
) -> None:
    """Follows `forward(net, x)`, and uses its trace up. `top` is the delta of the outputs.

    It sets the network's gradient or, if `at_inputs` has columns, only writes there the gradient at the last inputs.
    """
    rows, last, sizes, delta = len(x), len(net.sizes) - 1, net.sizes, top
    start, at, zero, learns = len(net.weights), np.intp(0), np.intp(0), not at_inputs.size
    switching, steady = sizes[:0], top[:0]
    for layer in range(1, last):
        at += rows * sizes[layer]
    for layer in range(last, 0, -1):
        inputs, outputs = sizes[layer - 1], sizes[layer]
        start, at = start - (inputs + 1) * outputs, at - rows * inputs
        weight, slope = (
            matrix(net.weights, start, inputs, outputs),
            matrix(net.gradient, start, inputs, outputs),
        )
        if learns:
            bias = net.gradient[start + weight.size :]
            for j in range(outputs):
                bias[j] = 0
            for i in range(rows):
                for j in range(outputs):
                    bias[j] += delta[i, j]
        if layer == 1:
            break
        below, product = matrix(net.trace, at, rows, inputs), matrix(net.scratch, zero, rows, inputs)
        spare = net.scratch[product.size :]
        if layer == last - 1 and len(steady) > 0 and len(switching) + len(steady) <= _MOST_KEPT * outputs:
            own = slope if learns else slope[:0]
            pruned_gradients(below, weight, delta, top, switching, steady, spare, product, own)
        else:
            input_gradient(delta, weight, spare, product)
            if learns:
                weight_gradient(below, delta, spare, slope)
        if net.relu and layer == last > 2 and outputs <= _FEW_OUTPUTS and min(rows, inputs) >= _WIDE:
            switching, steady = switching_units(below, weight)
        if net.relu:
            for i in range(rows):
                for j in range(inputs):
                    below[i, j] = product[i, j] * np.float32(below[i, j] > 0)
        else:
            for i in range(rows):
                for j in range(inputs):
                    below[i, j] = product[i, j] * (np.float32(1) - below[i, j] * below[i, j])
        delta = below
    if not learns:
        np.dot(delta, weight[inputs - at_inputs.shape[1] :].T, at_inputs)
    elif net.ones:
        for k in range(inputs):
            for j in range(outputs):
                slope[k, j] = 0
        for i in range(rows):
            for column in range(x.shape[1]):
                k, value = _entry(x, i, column, net.ones, inputs)
                for j in range(outputs):
                    slope[k, j] += value * delta[i, j]
    else:
        weight_gradient(x, delta, net.scratch, slope)


def weight_count(sizes: Sequence[int]) -> int:
    return sum((inputs + 1) * outputs for inputs, outputs in pairwise(sizes))


class Mlp:
    """Layers of these `sizes`, with ReLU or tanh between them. For `ones`, see `Network`."""

    def __init__(
        self, sizes: Sequence[int], relu: bool, weights: np.ndarray, gradient: np.ndarray, ones: int = 0
    ) -> None:
        self.sizes, self.relu, self.weights, self.gradient = list(sizes), relu, weights, gradient
        self.ones, self._rows = ones, 0

    def layers(self, flat: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each layer's matrix and bias, as views into `weights` or `gradient`."""
        for inputs, outputs in pairwise(self.sizes):
            layer, flat = flat[: (inputs + 1) * outputs], flat[(inputs + 1) * outputs :]
            yield layer[:-outputs].reshape(inputs, outputs), layer[-outputs:]

    def network(self, rows: int) -> Network:
        """With room for a batch of this many rows. Kernels do not check that."""
        if rows > self._rows:
            hidden = self.sizes[1:-1]
            if len(getattr(_shared, "scratch", ())) < (
                size := (2 * rows + max(self.sizes[bool(self.ones) :])) * max(hidden)
            ):
                _shared.scratch = aligned_zeros(size)
            memory = aligned_zeros(rows * sum(hidden)), _shared.scratch
            self._rows = rows
            self._network = Network(
                self.weights, self.gradient, np.array(self.sizes), self.relu, self.ones, *memory
            )
        return self._network

    def __call__(self, x: Float[np.ndarray, "step number"]) -> Float[np.ndarray, "step output"]:
        if not self.ones and x.shape[1] != self.sizes[0]:
            raise ValueError(f"inputs of shape {x.shape} do not fit a network of sizes {self.sizes}")
        net, top = self.network(BLOCK), np.empty((len(x), self.sizes[-1]), np.float32)
        for first in range(0, len(x), BLOCK):
            forward(net, x[first : first + BLOCK], top[first : first + BLOCK])
        return top

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy that can only run forwards. It travels as bytes, since Ray would make an array read-only."""
        return _from_bytes, (self.sizes, self.relu, self.weights.tobytes(), self.ones)


def _from_bytes(sizes: list[int], relu: bool, weights: bytes, ones: int) -> Mlp:
    return Mlp(sizes, relu, np.frombuffer(weights, np.float32).copy(), _NOTHING, ones)
