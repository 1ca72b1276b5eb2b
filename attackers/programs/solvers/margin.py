"""Solves a margin program by the fastest method that its structure allows."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from attackers.programs.solvers import chain, one_hot, stages
from attackers.programs.solvers.program import Program, Solution, SolverError, TooLargeError
from attackers.programs.solvers.subspace import subspaces
from envs.finite.features import OneHotFeatures

MAX_DIM = 2048
"""Of features that are not one-hot."""


def check_size(program: Program) -> None:
    is_one_hot, dim = isinstance(program.features, OneHotFeatures), program.features.dim
    if dim > MAX_DIM and not is_one_hot:
        raise TooLargeError(f"d is {dim:,}, and the limit is {MAX_DIM:,} unless the features are one-hot")
    for block in program.blocks():
        if program.linked(block):
            (one_hot.check_size if is_one_hot else chain.check_size)(program, block)


def max_margin(program: Program) -> Solution:
    """Gives each block of stages its own largest margin. Raises `SolverError` if no method succeeds.

    The ties must be feasible.
    """
    check_size(program)
    if isinstance(program.features, OneHotFeatures) or not program.cyclic:
        with suppress(SolverError):
            return structured(program)
    from attackers.programs.solvers.fallback import solve  # CVXPY takes a second to import.

    return solve(program)


def structured(program: Program) -> Solution:
    blocks = program.blocks()
    unopposed = [h for block in blocks if not program.rivals[block.start : block.stop].any() for h in block]
    if unopposed:
        # Without a rival the margin is unbounded, so these blocks separate their ties instead.
        rivals, ties = program.rivals.copy(), program.ties.copy()
        rivals[unopposed], ties[unopposed] = program.ties[unopposed], False
        program = replace(program, rivals=rivals, ties=ties)
        blocks = [block for block in blocks if rivals[block.start : block.stop].any()]
    solution = Solution(np.zeros_like(program.theta), np.full(len(program.theta), np.inf))
    single = [block.start for block in blocks if not program.linked(block)]
    linked = [block for block in blocks if program.linked(block)]
    if isinstance(program.features, OneHotFeatures):
        one_hot.solve(program, single, linked, solution)
    else:
        for first in range(0, len(single), stages.BATCH):
            batch = single[first : first + stages.BATCH]
            solution.change[batch], solution.margins[batch] = stages.solve(
                program, batch, subspaces(program, batch)
            )
        for block in linked:
            solution.change[block], solution.margins[block] = chain.solve(
                program, block, subspaces(program, block)
            )
    solution.margins[unopposed] = np.inf
    return solution
