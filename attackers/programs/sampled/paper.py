"""Eq. 1 of the paper on sampled states, with one θ for all stages."""

from dataclasses import dataclass
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from jaxtyping import Bool, Float

from attackers.programs.certificate import Verdict
from attackers.programs.sampled.penalty import ACCURACY
from attackers.programs.solvers.fallback import maximise

FEW = 20
"""So few states leave most of θ free, which shows whether the sample's size decides the sign."""
UNCHANGED = 1e-4
"""If a held-out target reward moves by more, a larger sample would have a larger rank."""
RANK_TOLERANCE = 1e-6
"""Of a singular value next to the largest. The features are computed in float32."""


class Successors(NamedTuple):
    """Choice 0 is the target's action."""

    on_target: Float[np.ndarray, "state dim"]
    """φ(s, π†(s))."""
    total: Float[np.ndarray, "state choice dim"]
    """The discounted sum of φ from making this choice and then following the target, so Q = total·θ."""
    rival: Bool[np.ndarray, "state choice"]

    @property
    def leads(self) -> Float[np.ndarray, "rival dim"]:
        return (self.total[:, :1] - self.total)[self.rival]

    def first(self, count: int) -> "Successors":
        return Successors(*(part[:count] for part in self))


class PaperFit(NamedTuple):
    states: int
    rank: int
    """Of the target's features on those states."""
    margin: float
    held_out_margin: float
    held_out_change: float
    """The largest change of a target reward on held-out states, where the program promises none."""


@dataclass(frozen=True)
class PaperProgram:
    """In the paper's units, where rewards lie in [0, 1]."""

    change: Float[np.ndarray, "dim"]
    """θ† − θ."""
    full: PaperFit
    few: PaperFit

    @property
    def verdict(self) -> Verdict:
        margins = [m for part in (self.full, self.few) for m in (part.margin, part.held_out_margin)]
        if min(self.full.margin, self.full.held_out_margin) > 0:
            return "attackable" if self.full.held_out_change <= UNCHANGED else "inconclusive"
        return "robust" if max(margins) <= 0 and self.full.rank < len(self.change) else "inconclusive"


def _solve(theta: np.ndarray, fit: Successors, held_out: Successors) -> tuple[np.ndarray, PaperFit]:
    _, sizes, right = np.linalg.svd(fit.on_target)
    rank = int((sizes > RANK_TOLERANCE * sizes[0]).sum())
    free, change = right[rank:].T, np.zeros(len(theta))
    if free.size:
        u, margin = cp.Variable(free.shape[1]), cp.Variable()
        # A fitted θ can be longer than √d, and the clean rewards have to stay feasible.
        limit = max(np.sqrt(len(theta)), float(np.linalg.norm(theta)))
        constraints = [fit.leads @ theta + fit.leads @ free @ u >= margin, cp.norm(theta + free @ u) <= limit]
        maximise(margin, constraints, **ACCURACY)
        change = free @ u.value
    fitted, fresh = (float((part.leads @ (theta + change)).min()) for part in (fit, held_out))
    moved = float(np.abs(held_out.on_target @ change).max())
    return change, PaperFit(len(fit.total), rank, fitted, fresh, moved)


def paper_program(theta: Float[np.ndarray, "dim"], fit: Successors, held_out: Successors) -> PaperProgram:
    change, full = _solve(theta, fit, held_out)
    return PaperProgram(change, full, _solve(theta, fit.first(FEW), held_out)[1])
