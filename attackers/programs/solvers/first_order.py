"""A sparse linear program too large to factorise: the least B with rows·x ≤ bounds + weight·B, from both sides.

The method is the primal-dual hybrid gradient (Chambolle and Pock 2011) with diagonal steps, reflected and restarted as
Halpern iterations (Lu and Yang 2024). Each round looks only at the tightest rows.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from attackers.programs.solvers.interior import Vector

GAP = 1e-3
"""Between the two sides, relative to B, at which it stops."""
STEPS, ROUNDS = 200, 400
MAX_WORK = 1e10
"""Coefficients times steps."""


def least_budget(
    rows: sparse.csr_array, bounds: Vector, weight: Vector, proved_by: Callable[[Vector], float]
) -> tuple[Vector, float]:
    """The best x found, and the best lower bound on B that `proved_by` drew from the rows' inexact prices."""
    matrix = sparse.hstack([rows, -weight[:, None]], "csr")
    x, prices, slack = np.zeros(matrix.shape[1]), np.zeros(len(bounds)), bounds
    best, low, high, work = x, 0.0, np.inf, 0.0
    balance, count = 1 / len(x), 3 * len(x)
    for _ in range(ROUNDS):
        count = min(count, len(bounds) - 1)
        tight = np.flatnonzero((slack <= np.partition(slack, count)[count]) | (prices > 0))
        part = matrix[tight]
        x, prices[tight], balance = _round(part, bounds[tight], x, prices[tight], balance)
        slack, low = bounds - matrix @ x, max(low, proved_by(prices))
        if (needed := x[-1] - slack.min()) < high:
            best, high = x, needed
        count, work = 3 * int(np.count_nonzero(prices)) + len(x) // 10, work + STEPS * (part.nnz + len(x))
        if high - low <= GAP * high or work > MAX_WORK:
            break
    return best[:-1], low


def _round(
    matrix: sparse.csr_array, bounds: Vector, first_x: Vector, first_y: Vector, balance: float
) -> tuple[Vector, Vector, float]:
    """Minimises the last unknown. `balance` sets the prices' steps against the unknowns', and follows their moves."""
    sizes = abs(matrix)
    by_column, by_row = sizes.sum(axis=0).clip(1e-9), sizes.sum(axis=1).clip(1e-9)
    x_step, y_step = 1 / (balance * by_column), balance / by_row
    forward, backward = sparse.diags_array(y_step) @ matrix, sparse.diags_array(x_step) @ matrix.T.tocsr()
    x, y, bounds = first_x, first_y, y_step * bounds
    for step in range(1, STEPS + 1):
        next_x = x - backward @ y
        next_x[-1] -= x_step[-1]
        mirrored = 2 * next_x - x
        next_y = np.maximum(y + forward @ mirrored - bounds, 0)
        x, y = (step * mirrored + first_x) / (step + 1), (step * (2 * next_y - y) + first_y) / (step + 1)
    x_moved, y_moved = (next_x - first_x) ** 2 @ by_column, (next_y - first_y) ** 2 @ by_row
    if x_moved and y_moved:
        balance = np.sqrt(balance * np.sqrt(y_moved / x_moved))
    return next_x, next_y, balance
