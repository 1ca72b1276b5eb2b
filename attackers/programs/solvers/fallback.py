"""The margin program in CVXPY. It takes over where there is no structured method, or one fails to converge."""

import warnings
from dataclasses import replace

import cvxpy as cp
import numpy as np
from scipy import sparse

from attackers.programs.solvers.program import Program, RewardBox, Solution, SolverError, Weights
from attackers.programs.solvers.subspace import split

MAX_ENTRIES = 20_000_000
"""Nonzero feature entries in one block. Beyond it CVXPY would run for hours."""


def solve(program: Program) -> Solution:
    solution = Solution(np.zeros_like(program.theta), np.full(len(program.theta), np.inf))
    unit = (
        float(np.abs(program.lead[program.rows]).max(initial=0)) or 1.0
    )  # The solver's tolerances are absolute.
    box, radius = (
        program.box and RewardBox(*(end / unit for end in program.box)),
        program.radius and program.radius / unit,
    )
    program = replace(program, theta=program.theta / unit, lead=program.lead / unit, box=box, radius=radius)
    for block in program.blocks():
        if (program.rivals[block] | program.ties[block]).any():
            solution.change[block], solution.margins[block] = _solve_block(program, block)
    return Solution(unit * solution.change, unit * solution.margins)


def _solve_block(program: Program, block: range) -> tuple[Weights, float]:
    actions, dim = program.lead.shape[2], program.features.dim
    dense = not sparse.issparse(program.features.matrix(0))
    if program.live[block].sum() * actions * (dim if dense else 1) > MAX_ENTRIES:
        raise SolverError("no structured method solves this program, and it is too large for CVXPY")
    opposed = program.rivals[block].any()
    change, margin = cp.Variable((len(block), dim)), cp.Variable()
    constraints = [] if opposed else [margin == 0]
    values = {h: cp.Variable(int(count)) for h in block if (count := program.detours[h].any(axis=1).sum())}
    for i, h in reversed(list(enumerate(block))):
        phi, lead, delta = program.features.matrix(h), program.lead[h].ravel(), change[i]
        weights = delta
        if (later := values.get((h + 1) % len(program.theta))) is not None:
            weights = cp.Variable(dim)
            constraints.append(weights == delta + program.into_detours(h) @ later)
        if len(rows := np.flatnonzero(program.rivals[h])):
            constraints.append(phi[rows] @ weights + margin <= lead[rows])
        if len(rows := np.flatnonzero(program.ties[h])):
            constraints.append(phi[rows] @ weights <= lead[rows])
        if len(rows := np.flatnonzero(program.detours[h])):
            owner = np.unique(rows // actions, return_inverse=True)[1]
            constraints.append(phi[rows] @ weights <= lead[rows] + values[h][owner])
        pinned = phi[np.flatnonzero(program.pinned[h])]
        if dense:
            pinned = split(pinned, program.rounding * np.linalg.norm(phi, axis=1).max())[0].T
        if pinned.shape[0]:
            constraints.append(pinned @ delta == 0)
        if program.box is not None and len(
            rows := np.flatnonzero(program.live[h, :, None] & ~program.pinned[h])
        ):
            low, high = (end[h].ravel()[rows] for end in program.box)
            constraints += [phi[rows] @ delta >= low, phi[rows] @ delta <= high]
        if program.radius is not None:
            constraints.append(cp.norm(program.theta[h] + delta) <= program.radius)
    maximise(margin, constraints)
    return change.value, float(margin.value) if opposed else np.inf


def maximise(objective: cp.Expression, constraints: list, **settings: float) -> None:
    problem = cp.Problem(cp.Maximize(objective), constraints)
    try:
        with warnings.catch_warnings(action="ignore"):
            problem.solve(cp.CLARABEL, max_threads=1, **settings)
    except cp.SolverError as error:
        raise SolverError(f"CVXPY failed: {error}") from None
    if problem.status != cp.OPTIMAL:
        raise SolverError(f"CVXPY ended with the status {problem.status}")
