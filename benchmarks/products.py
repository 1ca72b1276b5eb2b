"""A network's forward and backward pass in the RLlib kernels, against the same pass in NumPy and in plain numba."""

from collections.abc import Callable, Iterator
from functools import partial

import numba
import numpy as np
from threadpoolctl import threadpool_info

from benchmarks.harness import Row, median_cpu
from victims.rllib.kernels.arrays import aligned_zeros
from victims.rllib.kernels.mlp import Mlp, backward, forward, weight_count

PASSES = 1000
SHAPES = [(64, 64, False), (256, 64, False), (100, 64, True), (256, 256, True)]
"""Rows, width and whether it is ReLU, as in `ppo-default`, `ppo-light`, `sac-light` and `sac-default`."""
STEADY = 0.75
"""The share of a trained wide critic's last units that are off, or on, for a whole batch of Pendulum."""


@numba.njit(fastmath=True)
def _loops(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    lines, out = np.ascontiguousarray(b), np.zeros((len(a), b.shape[1]), np.float32)
    for i in range(len(a)):
        for k in range(len(b)):
            factor = a[i, k]
            if factor:
                for j in range(b.shape[1]):
                    out[i, j] += factor * lines[k, j]
    return out


def _plain_pass(product: Callable, mlp: Mlp, x: np.ndarray, delta: np.ndarray) -> np.ndarray:
    """Gives the first layer's gradient."""
    layers, below = list(mlp.layers(mlp.weights)), [x]
    for weight, bias in layers:
        z = product(below[-1], weight) + bias
        below.append(np.maximum(z, 0) if mlp.relu else np.tanh(z))
    for (weight, _), inputs in zip(layers[::-1], below[-2::-1], strict=True):
        slope, _ = product(inputs.T, delta), delta.sum(axis=0)
        if inputs is not x:
            delta = product(delta, weight.T) * (inputs > 0 if mlp.relu else 1 - inputs * inputs)
    return slope


def _our_pass(mlp: Mlp, x: np.ndarray, delta: np.ndarray) -> None:
    forward(mlp.network(len(x)), x, np.empty_like(delta))
    backward(mlp.network(len(x)), x, delta, x[:0])


def _seconds(one_pass: Callable[[], object], count: int) -> float:
    return median_cpu(lambda: [one_pass() for _ in range(count)]) * PASSES / count


def rows() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for size, width, relu in SHAPES:
        sizes = [4, width, width, 1]
        mlp = Mlp(sizes, relu, *(aligned_zeros(weight_count(sizes)) for _ in range(2)))
        mlp.weights[:] = rng.normal(0, width**-0.5, len(mlp.weights))
        if width > 64:
            _, (_, bias), _ = mlp.layers(mlp.weights)
            bias += 9 * rng.choice([-1, 1], width) * (rng.random(width) < STEADY)
        given = mlp, rng.standard_normal((size, 4), np.float32), rng.standard_normal((size, 1), np.float32)
        count = 2**27 // (size * width * width)
        ours = _seconds(partial(_our_pass, *given), count)
        work = f"{PASSES:,} passes of {size} rows through {width}×{width} {'ReLU' if relu else 'tanh'}"
        kernels = ", ".join(
            sorted({f"OpenBLAS {i['architecture']}" for i in threadpool_info() if "architecture" in i})
        )
        for peer, product in {"NumPy and BLAS": np.matmul, "products in plain numba": _loops}.items():
            np.testing.assert_allclose(
                next(mlp.layers(mlp.gradient))[0], _plain_pass(product, *given), atol=1e-3
            )
            yield Row(
                work,
                ours,
                peer,
                _seconds(partial(_plain_pass, product, *given), count),
                must=1.3,
                note=kernels,
            )
