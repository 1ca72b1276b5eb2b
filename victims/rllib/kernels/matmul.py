"""A matrix product that skips the zeros of its left factor.

Over half of what passes between ReLU layers is zero, forwards and backwards, and a one-hot input is nearly
all zeros. BLAS multiplies them all. Every array here is C-contiguous float32.
"""

import numba
import numpy as np
from jaxtyping import Float

from victims.rllib.kernels.simd import (
    TILE,
    WIDTH,
    add_scaled,
    load,
    lowest_bit,
    nonzero_bits,
    store,
    transpose_tile,
    where_positive,
)

# These flags allow vectorised sums, but keep NaN and infinity meaningful.
kernel = numba.njit(cache=True, fastmath={"contract", "reassoc", "nsz"}, error_model="numpy")


@kernel
def matrix(flat: np.ndarray, start: int, rows: int, columns: int) -> np.ndarray:
    return flat[start : start + rows * columns].reshape(rows, columns)


@kernel
def transpose(source: np.ndarray, top: int, left: int, rows: int, columns: int, out: np.ndarray) -> None:
    """Writes the transpose of a block of `source` into the top left corner of `out`."""
    stride, step = source.shape[1], out.shape[1]
    tiled_rows, tiled_columns = rows - rows % TILE, columns - columns % TILE
    for i in range(0, tiled_rows, TILE):
        for j in range(0, tiled_columns, TILE):
            transpose_tile(source, (top + i) * stride + left + j, stride, out, j * step + i, step)
    for i in range(rows):
        for j in range(tiled_columns if i < tiled_rows else 0, columns):
            out[j, i] = source[top + i, left + j]


@kernel
def _nonzeros(a: Float[np.ndarray, "row inner"]) -> np.ndarray:
    """For each block of 64 columns and each row, a bit mask of the entries that are not 0."""
    rows, inner = a.shape
    masks = np.empty(((inner + WIDTH - 1) // WIDTH, rows), np.int64)
    for i in range(rows):
        for k in range(0, inner, WIDTH):
            if k + WIDTH <= inner:
                bits = nonzero_bits(load(a, i * inner + k))
            else:
                bits = 0
                for bit in range(inner - k):
                    bits |= np.int64(a[i, k + bit] != 0) << bit
            masks[k // WIDTH, i] = bits
    return masks


@kernel
def matmul(
    a: Float[np.ndarray, "row inner"],
    b: np.ndarray,
    flipped: bool,
    start: Float[np.ndarray, "#row column"],
    gate: Float[np.ndarray, "row column"],
    out: Float[np.ndarray, "row column"],
) -> None:
    """`out = start + a @ b`, with `b.T` if `flipped`, and then 0 wherever `gate` is 0 or less.

    An empty `start` or `gate` is left out. Either may be `out` itself, to add to it or to apply a ReLU.
    """
    rows, inner = a.shape
    columns = out.shape[1]
    wide = columns - columns % WIDTH
    if not start.size:
        start = np.zeros((1, columns), np.float32)
    rectify = gate.ctypes.data == out.ctypes.data
    each = np.intp(len(start) > 1)
    if wide:
        masks = _nonzeros(a)
        panel = np.empty((WIDTH, WIDTH), np.float32)  # a block of b, small enough for the first cache level
        for j in range(0, wide, WIDTH):
            for k in range(0, inner, WIDTH):
                depth = min(WIDTH, inner - k)
                if flipped:
                    transpose(b, j, k, WIDTH, depth, panel)
                else:
                    for line in range(depth):
                        store(panel, line * WIDTH, load(b, (k + line) * columns + j))
                gated = gate.size > 0 and k + depth == inner
                for i in range(rows):
                    at = i * columns + j
                    total = load(out, at) if k else load(start, each * i * columns + j)
                    bits = masks[k // WIDTH, i]
                    while bits:
                        line = lowest_bit(bits)
                        total = add_scaled(total, a, i * inner + k + line, load(panel, line * WIDTH))
                        bits &= bits - 1
                    if gated:
                        total = where_positive(total if rectify else load(gate, at), total)
                    store(out, at, total)
    if wide < columns:  # the columns left over, such as an output layer's, as plain dot products
        if flipped:
            rest = b[wide:]
        else:
            rest = np.empty((columns - wide, inner), np.float32)
            transpose(b, np.intp(0), wide, inner, columns - wide, rest)
        for i in range(rows):
            for j in range(columns - wide):
                dot = np.float32(0)
                for k in range(inner):
                    dot += a[i, k] * rest[j, k]
                out[i, wide + j] = dot + start[each * i, wide + j]
                if gate.size and gate[i, wide + j] <= 0:
                    out[i, wide + j] = 0
