"""The critical budget of linear changes: a root search, since the margin is concave in the step limit."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from attackers.programs.solvers.margin import max_margin
from attackers.programs.solvers.program import Program, SolverError, box_of, within_reach
from attackers.programs.threat import Threat

CRITICAL_MARGIN, NOISE = 1e-6, 2e-8
"""The margin that is sought, and the error of a solved one, in reward scales."""


def least_limit(program: Program, span: float, scale: float, tolerance: float) -> float | None:
    """The least step limit at which the rivals trail by `CRITICAL_MARGIN` and no allowed action leads.

    None if there is no such limit, or if no limit makes the rivals trail by more than `tolerance`.
    """
    rows, nothing = program.rivals | program.ties, np.zeros_like(program.ties)
    cleared_at = np.full(len(program.theta), np.inf)

    def surplus_over(margin: float) -> Callable[[float], float]:
        lead = program.lead - margin * program.rivals + 1e-9 * scale * program.ties

        def surplus(limit: float) -> float:
            # Stages that had margin to spare under a smaller limit need no solving.
            rivals = rows & (cleared_at > limit)[:, None, None]
            box = box_of(Threat("step", limit), lead)
            near = within_reach(lead.copy(), span, limit + scale, rivals) if rivals.any() else lead
            margins = max_margin(replace(program, lead=near, rivals=rivals, ties=nothing, box=box)).margins
            cleared_at[(margins > tolerance) & (cleared_at > limit)] = limit
            return float(margins.min())

        return surplus

    limit = _first_root(surplus_over(CRITICAL_MARGIN * scale), scale)
    if limit is None or surplus_over(tolerance)(2 * limit + scale) < -NOISE * scale:
        return None
    return limit


def _first_root(concave: Callable[[float], float], scale: float) -> float | None:
    """Where a concave, rising, piecewise-linear function on [0, ∞) first reaches 0, if it ever does.

    The line through two points left of the root lies above the function beyond them, so its own root is
    never too far, and on the last piece it is exact.
    """
    noise = NOISE * scale
    left, below = 0.0, concave(0.0)
    if below >= 0:
        return 0.0
    right = max(-below, 1e-3 * scale) / 4
    while (value := concave(right)) >= -noise:
        if right < 1e-7 * scale:
            return right
        right /= 4
    for _ in range(100):
        if value - below <= noise:
            # Too close to tell a flat function from noise, so look much further on.
            far = 2 * right + scale
            if (beyond := concave(far)) < -noise and beyond - value <= 10 * noise:
                return None
            if beyond >= -noise:
                return _bisect(concave, right, far, noise)
            left, below, right, value = right, value, far, beyond
        left, below, right = right, value, right - value * (right - left) / (value - below)
        if (value := concave(right)) >= -noise:
            return right if value <= 10 * noise else _bisect(concave, left, right, noise)
    raise SolverError("the search for the critical budget did not settle")


def _bisect(rising: Callable[[float], float], low: float, high: float, noise: float) -> float:
    while high - low > 10 * noise + 1e-7 * high:
        middle = (low + high) / 2
        low, high = (low, middle) if rising(middle) >= -noise else (middle, high)
    return high
