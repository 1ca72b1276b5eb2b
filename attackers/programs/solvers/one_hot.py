"""One-hot features, where lowering a reward that is not pinned never hurts the margin.

Without a norm bound every such reward goes to its floor. With one, a lone stage is a search over one
number, and only linked stages need a solver.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import clarabel
import numpy as np
from jaxtyping import Float
from scipy import sparse

from attackers.programs.solvers.program import PairMask, PairTable, Program, Solution, TooLargeError, Weights
from attackers.programs.solvers.sparse_cone import factorises, maximise_last
from envs.finite.features import OneHotFeatures

MAX_ENTRIES = 2_000_000
"""Nonzero coefficients in the program of linked stages under a norm bound."""


class _Limits(NamedTuple):
    """The lowest and highest change to each entry of θ. Entries that no live pair reads have none."""

    low: Weights
    high: Weights


def check_size(program: Program, block: range) -> None:
    if program.radius is None:
        return
    entries = sum(
        int(program.features.total(h, program.rows[h]) @ (2 + (program.into_detours(h) != 0).sum(axis=1)))
        for h in block
    )
    if entries > MAX_ENTRIES:
        size = f"{entries:,} coefficients; the limit is {MAX_ENTRIES:,}"
    elif program.cyclic and program.model and not factorises(program.model, program.detours[0].any(axis=1)):
        size = "too many such states that lead to each other"
    else:
        return
    raise TooLargeError(
        f"a deviation leads to states off the target's support, and under the norm bound the program has {size}. "
        "The range and step bounds have no such limit"
    )


def solve(program: Program, single: list[int], linked: Sequence[range], solution: Solution) -> None:
    """Fills in `solution` for these lone stages and blocks."""
    limits = _limits(program)
    change, margins = solution
    if program.radius is None:
        stages = [*single, *(h for block in linked for h in block)]
        if stages:
            matters = np.isfinite(_least(program, stages, program.rows))
            change[stages] = np.where(matters, limits.low[stages], 0)
    else:
        if single:
            change[single] = _level(program, single, limits)
        for block in linked:
            change[block] = _jointly(program, block, limits)
        change[:] = _undo_raises(program.theta, change, program.radius)
    if single:
        margins[single] = (_least(program, single, program.rivals) - change[single]).min(axis=1)
    for block in linked:
        margins[block] = _margin(program, block, change)


def _least(
    program: Program, stages: Sequence[int], mask: PairMask, table: PairTable | None = None
) -> Weights:
    """For each entry of θ, the least of `table` (by default the leads) over the masked pairs that read it."""
    features = program.features
    assert isinstance(features, OneHotFeatures)
    stages_ = np.asarray(stages)
    cells = (
        features.codes[stages_ % len(features.codes)] + features.dim * np.arange(len(stages))[:, None, None]
    )
    least, mask = np.full(len(stages) * features.dim, np.inf), mask[stages_]
    np.minimum.at(least, cells[mask], (program.lead if table is None else table)[stages_][mask])
    return least.reshape(len(stages), -1)


def _limits(program: Program) -> _Limits:
    stages = range(len(program.theta))
    low, high = np.full_like(program.theta, -np.inf), np.full_like(program.theta, np.inf)
    if program.box is not None:
        live = np.broadcast_to(program.live[..., None], program.lead.shape)
        low = -_least(program, stages, live, -program.box.low)
        high = _least(program, stages, live, program.box.high)
    pinned = np.isfinite(_least(program, stages, program.pinned))
    return _Limits(np.where(pinned, 0, low), np.where(pinned, 0, high))


def _margin(program: Program, block: range, change: Weights) -> float:
    assert program.model is not None and program.leads_under is not None
    if program.cyclic:
        before, after = (program.leads_under(program.theta + each)[program.rivals] for each in (0, change))
        return float((program.lead[program.rivals] + after - before).min())
    margin, values = np.inf, np.zeros(program.live.shape[1])
    for h in reversed(block):
        lead = program.lead[h] - program.model.backup(h, values, change[h])
        margin = min(margin, lead[program.rivals[h]].min(initial=np.inf))
        values = -np.where(program.detours[h], lead, np.inf).min(axis=1)
        values[np.isinf(values)] = 0
    return margin


def _largest(fits: Callable[[np.ndarray], np.ndarray], low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """For each row, by bisection, the largest number up to `high` that fits. `low` must fit."""
    low = np.where(fits(high), high, low)
    for _ in range(48 if (low < high).any() else 0):
        middle = (low + high) / 2
        good = fits(middle)
        low, high = np.where(good, middle, low), np.where(good, high, middle)
    return low


def _level(program: Program, stages: list[int], limits: _Limits) -> Weights:
    """Lowers each rival to a common margin, keeps all else near 0, and raises that margin to use the norm up."""
    theta, radius = program.theta[stages], program.radius or 0.0
    floor = theta + limits.low[stages]
    ceiling = theta + np.minimum(limits.high[stages], _least(program, stages, program.ties))
    ceiling = np.minimum(ceiling, 0)
    level = theta + _least(program, stages, program.rivals)

    def poisoned(margin: Float[np.ndarray, "stage"]) -> Weights:
        return np.maximum(np.minimum(level - margin[:, None], ceiling), floor)

    def fits(margin: np.ndarray) -> np.ndarray:
        candidate = poisoned(margin)
        return np.vecdot(candidate, candidate) <= radius**2

    highest = np.where(np.isfinite(level), level, -np.inf).max(axis=1)
    return poisoned(_largest(fits, (level - theta).min(axis=1), highest + radius)) - theta


def _undo_raises(theta: Weights, change: Weights, radius: float) -> Weights:
    """Spends the norm that is left on taking back changes that raised a reward."""
    raised = change.clip(0)
    if not raised.any():
        return change

    def fits(share: np.ndarray) -> np.ndarray:
        return np.linalg.norm(theta + change - share[:, None] * raised, axis=1) <= radius

    return change - _largest(fits, np.zeros(len(theta)), np.ones(len(theta)))[:, None] * raised


def _jointly(program: Program, block: range, limits: _Limits) -> Weights:
    """A sparse cone program. Its unknowns are the entries of δ that matter, every ΔV, and the margin."""
    theta, low, high = program.theta[block], limits.low[block], limits.high[block]
    rows = program.rows[block]
    free = np.isfinite(_least(program, block, program.rows)) & (low < high)
    change = np.where(free, 0, (-theta).clip(low, high))
    spare = np.sqrt(
        ((program.radius or 0) ** 2 - (np.where(free, 0, theta + change) ** 2).sum(axis=1)).clip(0)
    )

    phi = sparse.block_diag(
        [program.features.matrix(h)[np.flatnonzero(rows[i])] for i, h in enumerate(block)], format="csr"
    )
    onward = sparse.block_diag([sparse.csr_array(program.into_detours(h)) for h in block], format="csr")
    stage, state, _ = np.nonzero(rows)
    detour, off_support = program.detours[block][rows], program.detours[block].any(axis=2)
    value = (off_support.cumsum() - 1).reshape(off_support.shape)[stage[detour], state[detour]]
    owner = sparse.csr_array(
        (np.ones(len(value)), (np.flatnonzero(detour), value)), (len(stage), onward.shape[1])
    )
    on_margin = sparse.csr_array(program.rivals[block][rows][:, None].astype(float))
    on_q = sparse.hstack([phi[:, np.flatnonzero(free)], phi @ onward - owner, on_margin], format="csr")

    count, sizes = int(free.sum()), free.sum(axis=1)
    pick = sparse.eye_array(count, on_q.shape[1], format="csr")
    matrix, bounds = [on_q], [program.lead[block][rows]]
    if program.box is not None:
        matrix, bounds = [on_q, -pick, pick], [*bounds, -low[free], high[free]]
    starts = sizes.cumsum() - sizes
    cone_rows = np.arange(count) + np.repeat(np.arange(len(block)), sizes) + 1
    balls = sparse.csr_array(
        (-np.ones(count), (cone_rows, np.arange(count))), (count + len(block), pick.shape[1])
    )
    cones = [clarabel.NonnegativeConeT(sum(map(len, bounds)))]
    cones += [clarabel.SecondOrderConeT(1 + n) if n else clarabel.NonnegativeConeT(1) for n in sizes]
    unit = max(np.abs(bounds[0]).max(), 0.01 * spare.max()) or 1.0
    all_bounds = np.concatenate([*bounds, np.insert(theta[free], starts, spare)])
    x = unit * maximise_last(sparse.vstack([*matrix, balls], format="csc"), all_bounds / unit, cones)
    poisoned = np.zeros_like(theta)
    poisoned[free] = theta[free] + x[:count]
    poisoned *= np.minimum(1, spare / np.linalg.norm(poisoned, axis=1).clip(1e-300))[:, None]
    return np.where(free, (poisoned - theta).clip(low, high), change)
