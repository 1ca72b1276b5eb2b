"""A layer's matrix products, arranged to suit BLAS. Everything is C-contiguous float32.

A `delta` is the loss's gradient at a layer's output. Constants are cast, because numba would compile a function anew
for each literal that it is called with.
"""

import numpy as np
from jaxtyping import Float

from victims.rllib.kernels.arrays import floats, inner, matrix

BLOCK = 128
"""OpenBLAS multiplies small matrices without copying them, so a narrow layer takes a batch this many rows at a time."""
_NARROW = 64 * 64
"""Weights in such a layer."""


@inner
def block_of(rows: int, weight: np.ndarray) -> int:
    return BLOCK if weight.size <= _NARROW else rows


@inner
def weight_gradient(x: np.ndarray, delta: np.ndarray, spare: np.ndarray, out: np.ndarray) -> None:
    """`out = x.T @ delta`."""
    block, part = block_of(len(x), out), matrix(spare, np.intp(0), out.shape[0], out.shape[1])
    for first in range(0, len(x), block):
        np.dot(x[first : first + block].T, delta[first : first + block], part if first else out)
        for k in range(len(out) if first else 0):
            for j in range(out.shape[1]):
                out[k, j] += part[k, j]


@inner
def input_gradient(delta: np.ndarray, weight: np.ndarray, spare: np.ndarray, out: np.ndarray) -> None:
    """`out = delta @ weight.T`. On a narrow layer, BLAS is slower with a transposed factor than transposing is."""
    if weight.size > _NARROW:
        np.dot(delta, weight.T, out)
        return
    turned = matrix(spare, np.intp(0), weight.shape[1], weight.shape[0])
    for j in range(turned.shape[0]):
        for k in range(turned.shape[1]):
            turned[j, k] = weight[k, j]
    for first in range(0, len(delta), BLOCK):
        np.dot(delta[first : first + BLOCK], turned, out[first : first + BLOCK])


@inner
def switching_units(
    hidden: Float[np.ndarray, "step unit"], weight: Float[np.ndarray, "unit output"]
) -> tuple[np.ndarray, Float[np.ndarray, "output unit"]]:
    """The ReLU units that are on for only a part of the batch, and the weights out of those that are on for all."""
    rows, units = hidden.shape
    on, steady = floats(np.intp(1), units), floats(weight.shape[1], units)
    switching, count = np.empty(units, np.int64), 0
    for j in range(units):
        on[0, j] = 0
    for i in range(rows):
        for j in range(units):
            on[0, j] += np.float32(hidden[i, j] > 0)
    for j in range(units):
        switching[count] = j
        count += 0 < on[0, j] < rows
        for k in range(len(steady)):
            steady[k, j] = weight[j, k] if on[0, j] == rows else 0
    return switching[:count], steady


@inner
def shorten(full: np.ndarray, switching: np.ndarray, out: np.ndarray) -> None:
    """Copies these columns to the first of `out`."""
    for i in range(len(full)):
        for column in range(len(switching)):
            out[i, column] = full[i, np.uint64(switching[column])]


@inner
def pruned_gradients(
    x: np.ndarray,
    weight: np.ndarray,
    delta: np.ndarray,
    top: np.ndarray,
    switching: np.ndarray,
    steady: np.ndarray,
    spare: np.ndarray,
    at_inputs: np.ndarray,
    slope: np.ndarray,
) -> None:
    """Both gradients of the last ReLU layer, exactly, with products over its `switching_units` alone.

    Training leaves most of a wide layer's units off for a whole batch, or on for all of it. The delta of those is
    `top @ steady`, where `top` is the outputs' delta, so the few columns of `top` stand in for them all.
    An empty `slope` is left out.
    """
    (inputs, units), kept = weight.shape, len(switching)
    short = matrix(spare, np.intp(0), len(x), kept + len(steady))
    folded = matrix(spare, short.size, inputs, short.shape[1])
    shorten(delta, switching, short)
    shorten(weight, switching, folded)
    for k in range(len(steady)):
        for i in range(len(x)):
            short[i, kept + k] = top[i, k]
        for i in range(inputs):
            total = np.float32(0)
            for j in range(units):
                total += weight[i, j] * steady[k, j]
            folded[i, kept + k] = total
    np.dot(short, folded.T, at_inputs)
    if slope.size:
        np.dot(x.T, short, folded)
        for i in range(inputs):
            for j in range(units):
                slope[i, j] = 0
            for k in range(len(steady)):
                through_top = folded[i, kept + k]
                for j in range(units):
                    slope[i, j] += through_top * steady[k, j]
            for column in range(kept):
                slope[i, np.uint64(switching[column])] = folded[i, column]
