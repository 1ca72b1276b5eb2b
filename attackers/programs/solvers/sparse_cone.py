"""Sparse cone programs, in Clarabel."""

import clarabel
import numpy as np
from scipy import sparse

from attackers.programs.solvers.program import InfeasibleError, SolverError


def maximise_last(matrix: sparse.csc_array, bounds: np.ndarray, cones: list) -> np.ndarray:
    """Maximises the last unknown."""
    size = matrix.shape[1]
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.max_threads = False, 1
    settings.reduced_tol_gap_abs = settings.reduced_tol_gap_rel = settings.reduced_tol_feas = 1e-6
    objective = sparse.csc_array((size, size)), -np.eye(1, size, size - 1)[0]
    # Very near a cone's boundary the method can lose feasibility again, so a second try stops sooner.
    for step, accuracy in ((0.99, 1e-8), (0.8, 1e-7)):
        settings.max_step_fraction = step
        settings.tol_feas = settings.tol_gap_abs = settings.tol_gap_rel = accuracy
        result = clarabel.DefaultSolver(*objective, matrix, bounds, cones, settings).solve()
        if str(result.status) in ("Solved", "AlmostSolved"):
            return np.array(result.x)
        if str(result.status) == "PrimalInfeasible":
            raise InfeasibleError("Clarabel found the program infeasible")
    raise SolverError(f"Clarabel ended with {result.status}")
