"""A first-order method for a `ValueProgram`, which never factors a matrix.

It is the primal-dual hybrid gradient method (Chambolle and Pock 2011), reflected, anchored and restarted (Lu and Yang
2024). Each pair has a price. Most prices soon rest at a bound, so a round works only on the pairs that are near to
leaving theirs. All pairs are looked at between rounds, and the error is measured on all.
"""

from collections.abc import Iterator

import numpy as np
from numba import njit
from scipy import sparse

from attackers.programs.cheapest.program import ValueProgram, ValueShift

FIRST_ROUND, GROWTH = 30, 0.2
"""A round takes this many steps, or this share of those so far."""
REACH = 0.3
"""A resting pair is worked on if this share of the last round's largest move would wake it."""
LEAST_WEIGHT = 0.02
"""Of a column's full weight. It bounds the step of a value that few of the working pairs depend on."""
MAX_TILT = 1e8
"""How far the steps may shift from values to prices, which grow without end where no attack exists."""
VIOLATION = 1e-7
"""By which a protected reward may miss its constraint, relative to the largest shortfall of a lead."""


def rounds(program: ValueProgram) -> Iterator[tuple[ValueShift, int, int]]:
    """After each round: where it stands, its steps so far, and the matrix entries that they have visited."""
    matrix, spare, pinned, protected, order = program
    paid = ~protected
    high = np.where(paid & (order == 1), 1.0, np.inf)
    low = np.where(pinned, -high, 0.0)
    full_weight = _column_weights(matrix)
    u, prices, room = np.zeros(matrix.shape[1]), np.zeros(len(spare)), spare
    shortfall, rng = -spare.clip(max=0), np.random.default_rng(0)
    # About the size of the prices over that of the values.
    guesses = {1: 0.3 / np.sqrt(np.mean(shortfall**2)), 2: 0.5, np.inf: 1 / shortfall.sum()}
    balance = first_balance = guesses[order]
    steps, work, moved, level, leading = 0, 0, np.inf, 0.0, np.zeros(len(u))
    while True:
        asleep_by = np.where(prices <= low, room, np.where(prices >= high, -room, 0.0))
        if order == np.inf:
            asleep_by = np.where(prices == 0, level * paid + np.where(pinned, -np.abs(room), room), 0.0)
        working = asleep_by <= REACH * moved
        rows = matrix[working]
        scale = np.maximum(_column_weights(rows), LEAST_WEIGHT * full_weight + 1e-12) ** -0.5
        leading += 0.3 * rng.normal(size=len(u)) / np.sqrt(len(u))
        for _ in range(6 if steps else 20):
            leading = scale * ((rows @ (scale * leading)) @ rows)
            leading /= (square := np.linalg.norm(leading) + 1e-12)
        step, count = 0.9 / np.sqrt(max(square, 1.0)), max(FIRST_ROUND, int(GROWTH * steps))
        new_u, new_prices = _iterate(
            (rows.indptr.astype(np.uint32), rows.indices.astype(np.uint32), rows.data),
            (spare[working], low[working], high[working], paid[working].astype(float)),
            order,
            (prices * ~working) @ matrix,
            (scale**2 * step / balance, step * balance),
            (u, prices[working]),
            count,
        )
        primal, dual = np.linalg.norm((new_u - u) / scale), np.linalg.norm(new_prices - prices[working])
        if primal and dual:
            balance = min(np.sqrt(balance * dual / primal), MAX_TILT * first_balance)
        u, prices[working], before, room = new_u, new_prices, room, matrix @ new_u + spare
        moved, level = np.abs(room - before).max(), np.abs(prices * paid) @ np.abs(room)
        steps, work = steps + count, work + count * (rows.nnz + len(u))
        yield ValueShift(u, _doubt(program, u, prices, VIOLATION * shortfall.max())), steps, work


def _column_weights(matrix: sparse.csr_array) -> np.ndarray:
    return np.bincount(matrix.indices, matrix.data**2, matrix.shape[1])


def _doubt(program: ValueProgram, u: np.ndarray, prices: np.ndarray, violation: float) -> float:
    """The duality gap, plus what the prices' imbalance could hide at values of this size, over the cost."""
    change = program.change(u)
    if not np.abs(change[program.protected]).max(initial=0) <= violation:
        return np.inf
    cost = np.linalg.norm(change[~program.protected], program.order)
    if program.order == 2:
        prices = prices / max(np.linalg.norm(prices[~program.protected]), 1e-300)
    imbalance = prices @ program.matrix
    gap = abs(cost + prices @ program.spare + imbalance @ u)
    return float((gap + np.abs(imbalance) @ np.abs(u)) / cost) if cost else 0.0


@njit(cache=True, fastmath={"reassoc", "contract", "nsz"}, error_model="numpy")
def _iterate(
    rows: tuple, terms: tuple, order: float, pull: np.ndarray, step_sizes: tuple, start: tuple, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """`pull` is what the resting prices add to the gradient."""
    (ends, columns, entries), (spare, low, high, paid), (u_step, price_step) = rows, terms, step_sizes
    first_u, first_prices = start
    u, new_u, ahead, gradient = first_u.copy(), first_u.copy(), first_u.copy(), pull.copy()
    prices, new_prices, cut = first_prices.copy(), first_prices.copy(), 0.0
    shrink = price_step / (1 + price_step) if order == 2 else 0.0
    for k in range(count):
        kept = (k + 1) / (k + 2)
        for i in range(len(prices)):
            price = prices[i]
            for n in range(ends[i], ends[i + 1]):
                gradient[columns[n]] += entries[n] * price
        for j in range(len(u)):
            new_u[j] = u[j] + u_step[j] * gradient[j]
            ahead[j] = 2 * new_u[j] - u[j]
            u[j], gradient[j] = kept * ahead[j] + (1 - kept) * first_u[j], pull[j]
        for i in range(len(prices)):
            room = spare[i]
            for n in range(ends[i], ends[i + 1]):
                room += entries[n] * ahead[columns[n]]
            new_prices[i] = min(
                max((prices[i] - price_step * room) * (1 - shrink * paid[i]), low[i]), high[i]
            )
        # Under ℓ∞ the prices add up to 1 at most. Newton's method finds what to cut off each (Michelot 1986).
        above = -1.0
        for _ in range(len(prices) + 2 if order == np.inf else 0):
            total, before, above = 0.0, above, 0.0
            for i in range(len(prices)):
                counted = paid[i] * (abs(new_prices[i]) > cut)
                total, above = total + counted * abs(new_prices[i]), above + counted
            if above == before:
                break
            cut = max(0.0, (total - 1) / max(above, 1.0))
        for i in range(len(prices)):
            new_prices[i] -= paid[i] * min(max(new_prices[i], -cut), cut)
            prices[i] = kept * (2 * new_prices[i] - prices[i]) + (1 - kept) * first_prices[i]
    return new_u, new_prices
