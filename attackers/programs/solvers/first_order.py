"""A sparse linear program too large to factorise: the least B with rows·x ≤ bounds + weight·B, from both sides.

The method is the primal-dual hybrid gradient (Chambolle and Pock 2011) with diagonal steps, reflected and restarted as
Halpern iterations (Lu and Yang 2024). Each round looks only at the tightest rows, and at those that
were once broken while left out.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from attackers.programs.solvers.interior import Vector

GAP = 1e-3
"""Between the two sides, relative to B, at which it stops."""
STEPS, ROUNDS = 200, 150
LONGER = 1.3
"""A round that fails on its own rows lengthens the next by this factor, since a slow chain needs long ones."""
LEAST_BALANCE = 3.0
"""Over the number of unknowns. Unchecked, long steps lead to long moves, and those to longer steps."""
MAX_WORK = 1.5e10
"""Coefficients times steps."""
OVERHEAD = 20_000
"""Of one step, in coefficients."""


def least_budget(
    rows: sparse.csr_array, bounds: Vector, weight: Vector, proved_by: Callable[[Vector], float]
) -> tuple[Vector, float]:
    """The best x found, and the best lower bound on B that `proved_by` drew from the rows' inexact prices."""
    matrix = sparse.hstack([rows, -weight[:, None]], "csr")
    x, prices, slack = np.zeros(matrix.shape[1]), np.zeros(len(bounds)), bounds
    best, low, high, work = x, 0.0, np.inf, 0.0
    balance, count, steps = LEAST_BALANCE / len(x), len(bounds), STEPS
    missed = np.zeros(len(bounds), bool)
    for _ in range(ROUNDS):
        count = min(count, len(bounds) - 1)
        tight = (slack <= np.partition(slack, count)[count]) | (prices > 0) | missed
        part = matrix[tight]
        x, prices[tight], balance = _round(part, bounds[tight], x, prices[tight], balance, steps)
        work += steps * (part.nnz + len(x) + OVERHEAD)
        slack = bounds - matrix @ x
        missed |= (slack < 0) & ~tight
        if (needed := x[-1] - slack.min()) < high:
            best, high = x, needed
        elif needed > 1.01 * high and tight[slack.argmin()]:
            steps = round(LONGER * steps)
        count = max(3 * int(np.count_nonzero(prices)) + len(x) // 10, count // 2)
        if high - x[-1] <= 10 * GAP * high or work > 0.9 * MAX_WORK:  # A proof costs as much as a round.
            low = max(low, proved_by(prices))
        if high - low <= GAP * high or work > MAX_WORK:
            break
    return best[:-1], low or proved_by(prices)


def _round(
    matrix: sparse.csr_array, bounds: Vector, first_x: Vector, first_y: Vector, balance: float, steps: int
) -> tuple[Vector, Vector, float]:
    """Minimises the last unknown. `balance` sets the prices' steps against the unknowns', and follows their moves."""
    sizes = abs(matrix)
    by_column, by_row = sizes.sum(axis=0).clip(1e-9), sizes.sum(axis=1).clip(1e-9)
    x_step, y_step = 1 / (balance * by_column), balance / by_row
    forward = _compact(sparse.diags_array(y_step) @ matrix)
    backward = _compact(matrix @ sparse.diags_array(x_step)).T
    # It works on the moves from the first point, which are small enough for single precision.
    x_push = -x_step * (first_y @ matrix + np.eye(1, len(first_x), len(first_x) - 1)[0])
    x_push, y_push, y_floor = (
        each.astype(np.float32) for each in (x_push, y_step * (matrix @ first_x - bounds), -first_y)
    )
    x, y = np.zeros_like(x_push), np.zeros_like(y_push)
    for step in range(1, steps + 1):
        next_x = x + x_push - backward @ y
        mirrored = 2 * next_x - x
        next_y = np.maximum(y + y_push + forward @ mirrored, y_floor)
        x, y = step / (step + 1) * mirrored, step / (step + 1) * (2 * next_y - y)
    x_moved, y_moved = np.square(next_x, dtype=float) @ by_column, np.square(next_y, dtype=float) @ by_row
    if x_moved and y_moved:
        balance = max(np.sqrt(balance * np.sqrt(y_moved / x_moved)), LEAST_BALANCE / len(x))
    return first_x + next_x, np.where(next_y > y_floor, first_y + next_y, 0).clip(0), balance


def _compact(matrix: sparse.csr_array) -> sparse.csr_array:
    """In half the memory, since reading it is most of the work."""
    indices = sparse.safely_cast_index_arrays(matrix, np.int32)
    return sparse.csr_array((matrix.data.astype(np.float32), *indices), matrix.shape)
