"""How the kernels are compiled, and the memory that they work in."""

import numba
import numpy as np
from jaxtyping import Float

# These flags allow vectorised sums, but keep NaN and infinity meaningful.
_FLAGS = {"cache": True, "fastmath": {"contract", "reassoc", "nsz"}, "error_model": "numpy"}
kernel = numba.njit(**_FLAGS, no_cfunc_wrapper=True)
inner = numba.njit(**_FLAGS, no_cfunc_wrapper=True, no_cpython_wrapper=True)
"""Quicker to compile, for what only kernels call. A call from Python would crash."""


def aligned_zeros(size: int) -> Float[np.ndarray, "size"]:
    """Starts on a cache line, so that vector loads do not straddle two."""
    raw = np.zeros(size + 16, np.float32)
    start = -raw.ctypes.data % 64 // 4
    return raw[start : start + size]


@inner
def matrix(flat: np.ndarray, start: int, rows: int, columns: int) -> np.ndarray:
    return flat[start : start + rows * columns].reshape(rows, columns)


@inner
def floats(rows: int, columns: int) -> Float[np.ndarray, "rows columns"]:
    return np.empty((rows, columns), np.float32)
