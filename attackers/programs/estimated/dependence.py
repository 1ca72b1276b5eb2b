"""Whether what a step leads to depends on more than its state and action."""

import numpy as np
from jaxtyping import Float, Int

FALSE_ALARM = 1e-4
DIFFUSE_SCORE = 3.0
"""About four standard deviations, since the score's denominator counts the variance twice."""


def depends(
    group: Int[np.ndarray, "step"], context: Int[np.ndarray, "step"], *outcomes: Float[np.ndarray, "step"]
) -> bool:
    """Whether, within some groups, the mean of an outcome differs between contexts."""
    if not len(group):
        return False
    cells, cell = np.unique(group * (width := context.max() + 1) + context, return_inverse=True)
    home = np.unique(cells // width, return_inverse=True)[1]
    group, first = home[cell], np.random.default_rng(0).random(len(cell)) < 0.5
    for outcome in outcomes:
        residual = _centred(outcome, group)
        residual[np.abs(residual) <= 1e-9 * np.abs(outcome).max()] = 0
        spread = np.sqrt(np.bincount(group, residual**2) / np.bincount(group))
        residual /= np.where(spread > 0, spread, 1)[group]
        if _one_cell_differs(residual, group, cell, home) or _many_cells_differ(residual, group, cell, first):
            return True
    return False


def _centred(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    return values - (np.bincount(group, values) / np.bincount(group).clip(1))[group]


def _one_cell_differs(residual: np.ndarray, group: np.ndarray, cell: np.ndarray, home: np.ndarray) -> bool:
    """Bernstein's inequality for each cell's sum, with a union bound."""
    reach = np.zeros(home.max() + 1)
    np.maximum.at(reach, group, np.abs(residual))
    excess = np.abs(np.bincount(cell, residual))
    surprise = excess**2 / (2 * (np.bincount(cell) + reach[home] * excess / 3))
    return bool(surprise.max() > np.log(2 * len(home) / FALSE_ALARM))


def _many_cells_differ(residual: np.ndarray, group: np.ndarray, cell: np.ndarray, first: np.ndarray) -> bool:
    """Two halves of the steps agree on which cells lie high only if those really do."""
    size = np.bincount(cell)
    agreement, variance = 1 / size, 1 / size**2
    for half in (first, ~first):
        centred = _centred(residual[half], group[half])
        agreement = agreement * np.bincount(cell[half], centred, len(size))
        variance = variance * np.bincount(cell[half], centred != 0, len(size))
    return bool(agreement.sum() > DIFFUSE_SCORE * np.sqrt(variance.sum() + agreement @ agreement))
