"""Sparse cone programs, in Clarabel."""

import clarabel
import numpy as np
from scipy import sparse

from attackers.programs.solvers.program import SolverError


def maximise_last(matrix: sparse.csc_array, bounds: np.ndarray, cones: list) -> np.ndarray:
    """Maximises the last unknown."""
    size = matrix.shape[1]
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.max_threads = False, 1
    settings.reduced_tol_gap_abs = settings.reduced_tol_gap_rel = settings.reduced_tol_feas = 1e-6
    cost = np.zeros(size)
    cost[-1] = -1
    result = clarabel.DefaultSolver(
        sparse.csc_array((size, size)), cost, matrix, bounds, cones, settings
    ).solve()
    if str(result.status) not in ("Solved", "AlmostSolved"):
        raise SolverError(f"Clarabel ended with {result.status}")
    return np.array(result.x)
