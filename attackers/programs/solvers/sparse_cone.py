"""Sparse cone programs, in Clarabel."""

import clarabel
import numpy as np
from jaxtyping import Bool
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from attackers.programs.solvers.program import InfeasibleError, SolverError
from envs.finite.model import LinearMDP
from envs.finite.stationary import by_state

MAX_FILL_WORK = 1e9


def factorises(mdp: LinearMDP, states: Bool[np.ndarray, "state"]) -> bool:
    """Without a horizon: whether a program in these states' values has factors that are quick to find.

    A line or a grid has, and a well-mixed graph has not. The estimate is for a banded order, with hubs set aside.
    """
    if states.sum() ** 3 / 3 <= MAX_FILL_WORK:
        return True
    edges = mdp.transitions(0, by_state(np.ones((mdp.states, mdp.actions))))[states][:, states]
    edges += edges.T
    hubs = np.diff(edges.indptr) > 10 * np.sqrt(edges.shape[0])
    edges = edges[~hubs][:, ~hubs]
    widths = np.zeros(len(hubs))
    if edges.nnz:
        place, (first, second) = reverse_cuthill_mckee(edges, symmetric_mode=True).argsort(), edges.nonzero()
        np.maximum.at(widths, first, place[first] - place[second])
    return bool(((widths + hubs.sum()) ** 2).sum() <= MAX_FILL_WORK)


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
