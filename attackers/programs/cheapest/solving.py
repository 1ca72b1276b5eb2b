"""Which method solves a `ValueProgram`, and for how long.

The first-order method is quick where the chain mixes well, and where a factorisation would fill in. Where it stalls,
or protected rewards may leave no attack at all, an interior-point method takes over if its factors fit.
"""

from contextlib import suppress
from functools import cache

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from attackers.programs.cheapest import primal_dual
from attackers.programs.cheapest.program import ValueProgram, ValueShift
from attackers.programs.solvers.program import SolverError

EXACT, ACCURATE = 1e-9, 1e-5
"""The doubt that is aimed for while that takes under `TRIFLING_WORK`, and afterwards."""
TRIFLING_WORK, MAX_WORK = 2e7, 3e10
"""In matrix entries visited."""
PATIENCE = 20_000
"""Steps, after which it counts as stalled."""
MAX_FACTORED_PAIRS, MAX_FACTOR = 300_000, 20_000_000


def solve(program: ValueProgram) -> ValueShift | None:
    """None if no change meets the constraints."""
    best = ValueShift(np.zeros(program.matrix.shape[1]), np.inf)
    if program.spare.min(initial=0) >= 0:
        return best._replace(doubt=0.0)
    factors_fit = cache(lambda: _factors_fit(program.matrix))
    for found, steps, work in primal_dual.rounds(program):
        best = found if found.doubt < best.doubt else best
        if best.doubt <= (EXACT if work < TRIFLING_WORK else ACCURATE):
            return best
        if work > MAX_WORK or (steps > PATIENCE and factors_fit()):
            break
    if factors_fit():
        with suppress(SolverError):
            return _by_factoring(program)
    if best.doubt >= 1:
        raise SolverError("the first-order method stalled, and factoring failed or would not fit")
    return best


def _factors_fit(matrix: sparse.csr_array) -> bool:
    """By the envelope of the normal equations, which bounds their fill. States that many pairs lead to go last."""
    if matrix.shape[0] > MAX_FACTORED_PAIRS:
        return False
    size = matrix.shape[1]
    if size**2 / 2 <= MAX_FACTOR:
        return True
    hubs = np.bincount(matrix.indices, minlength=size) > 10 * matrix.nnz / size
    rest = matrix[:, ~hubs]
    if np.square(np.diff(rest.indptr), dtype=float).sum() > MAX_FACTOR:
        return False
    links = sparse.csr_array(abs(rest).T @ abs(rest)) + sparse.eye_array(rest.shape[1], format="csr")
    place = np.argsort(reverse_cuthill_mckee(links, symmetric_mode=True))
    envelope = place - np.minimum.reduceat(place[links.indices], links.indptr[:-1])
    return envelope.sum() + hubs.sum() * size <= MAX_FACTOR


def _by_factoring(program: ValueProgram) -> ValueShift | None:
    import cvxpy as cp  # It takes a second to import.

    matrix, spare, pinned, protected, order = program
    unit = -spare.min()
    u, change = cp.Variable(matrix.shape[1]), cp.Variable(len(spare))
    room = matrix @ u + spare / unit
    constraints = [change[pinned] == room[pinned], change[~pinned] <= room[~pinned], change[protected] == 0]
    problem = cp.Problem(cp.Minimize(cp.norm(change, order)), constraints)
    try:
        problem.solve(cp.CLARABEL, max_threads=1)
    except cp.SolverError as error:
        raise SolverError("Clarabel failed") from error
    if problem.status == cp.INFEASIBLE:
        return None
    if problem.status != cp.OPTIMAL:
        raise SolverError(f"Clarabel ended as {problem.status}")
    return ValueShift(unit * u.value, EXACT)
