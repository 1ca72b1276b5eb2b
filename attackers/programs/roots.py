"""The search for the critical budget. The margin is concave and piecewise linear in the step limit."""

from collections.abc import Callable

from attackers.programs.program import SolverError


def first_root(concave: Callable[[float], float], scale: float) -> float | None:
    """Where a concave, rising, piecewise-linear function on [0, ∞) first reaches 0, if it ever does.

    The line through two points left of the root lies above the function beyond them, so its own root is
    never too far, and on the last piece it is exact.
    """
    noise = 2e-8 * scale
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
