"""Stages that do not interact, with dense features: many small programs, solved side by side.

An optimum rests on about as many rows as there are free directions. So each stage starts from its tightest
rows, and takes in those that its solution violates until there are none.
"""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from attackers.programs.solvers.interior import Vector, maximise
from attackers.programs.solvers.program import Program, SolverError, Weights
from attackers.programs.solvers.subspace import Subspace

BATCH = 64
"""Stages solved side by side."""
ROUNDS = 100
_SIGNS = np.array([1.0, -1.0, 1.0])
"""Of φ·δ in the three kinds of row: a lead, the low end of the box, and the high end."""


def solve(
    program: Program, stages: Sequence[int], subspaces: Sequence[Subspace]
) -> tuple[Weights, Float[np.ndarray, "stage"]]:
    """The change and the margin of each stage."""
    everyone = [_Stage(program, h, subspace) for h, subspace in zip(stages, subspaces, strict=True)]
    unsettled = [stage for stage in everyone if stage.contested]
    for _ in range(ROUNDS):
        if not unsettled:
            return (
                np.stack([stage.subspace.change(stage.z) for stage in everyone]),
                np.array([min(s.margin if s.opposed else np.inf, s.ceiling) for s in everyone]),
            )
        system = _System(unsettled, balls=program.radius is not None)
        z, margins = system.unpack(maximise(system, *scales(system.leads, [s.reach for s in unsettled])))
        sharing: dict[int, list[_Stage]] = {}
        for stage, own, margin in zip(unsettled, z, margins, strict=True):
            stage.z, stage.margin = own[: stage.subspace.size], margin
            sharing.setdefault(id(stage.subspace.directions), []).append(stage)
        unsettled = []
        for group in sharing.values():
            moves = np.stack([stage.z for stage in group]) @ group[0].subspace.directions.effect.T
            unsettled += [stage for stage, move in zip(group, moves, strict=True) if stage.extend(move)]
    raise SolverError(f"rows were still violated after {ROUNDS} rounds")


def reach_of(program: Program, stage: int, subspace: Subspace) -> float:
    """About the most that one reward can move."""
    reach = subspace.radius if subspace.size else 0.0
    if program.box is not None:
        reach = min(reach, max(-program.box.low[stage].min(), program.box.high[stage].max()))
    return float(reach)


def scales(leads: np.ndarray, reaches: Sequence[float]) -> tuple[float, float]:
    """The `size` and `unit` to solve with."""
    lead = float(np.abs(leads).max())
    size = max(lead, *reaches) or 1.0
    return size, max(lead, 1e-4 * size)


class _Stage:
    def __init__(self, program: Program, stage: int, subspace: Subspace) -> None:
        self.subspace, self.reach = subspace, reach_of(program, stage, subspace)
        self.z, self.margin = np.zeros(subspace.size), np.inf
        movable, lead = subspace.directions.movable, program.lead[stage].ravel()
        self.rival = program.rivals[stage].ravel()
        # Rivals that cannot be touched cap the margin. The others are still pushed as far down as they go.
        self.ceiling = lead[self.rival & ~movable].min(initial=np.inf)
        self.opposed = bool((self.rival & movable).any())
        if not self.opposed:
            self.rival = program.ties[stage].ravel()
        self.contested = bool((self.rival & movable).any())
        self.bounds = np.where((self.rival | program.ties[stage].ravel()) & movable, lead, np.inf)[None]
        if program.box is not None:
            box = np.stack([-program.box.low[stage].ravel(), program.box.high[stage].ravel()])
            self.bounds = np.concatenate([self.bounds, np.where(movable, box, np.inf)])
        self.intake = 3 * subspace.size + 30
        self.chosen: Bool[np.ndarray, "kind pair"] = np.zeros(self.bounds.shape, bool)
        if self.contested:
            self._choose_first(bounded=program.radius is not None)

    def _choose_first(self, bounded: bool) -> None:
        finite = np.isfinite(self.bounds)
        if finite.sum() <= 6 * self.intake:
            self.chosen = finite
            return
        rivals = np.flatnonzero(finite[0] & self.rival)
        tightest = rivals[_least(self.bounds[0, rivals], self.intake)]
        self.chosen[:2, tightest] = True
        if not bounded:
            self.chosen[1:, self.subspace.directions.spanning] = True

    def rows(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The chosen rows' coefficients on z and on the margin, and their bounds."""
        kind, pair = np.divmod(np.flatnonzero(self.chosen), self.chosen.shape[1])
        on_z = self.subspace.directions.effect[pair] * _SIGNS[kind, None]
        return on_z, self.rival[pair] & (kind == 0), self.bounds[kind, pair]

    def extend(self, move: Float[np.ndarray, "pair"]) -> bool:
        """Takes in the tightest rows, if this move of the rewards violates any."""
        slack = self.bounds - _SIGNS[: len(self.bounds), None] * move
        slack[0] -= self.margin * self.rival
        slack[self.chosen] = np.inf
        worst = slack.min()
        if worst >= -1e-9 * self.reach:
            return False
        # Rows that are nearly tight are the likeliest to be violated next.
        near = np.flatnonzero(slack < max(-worst, 0.1 * self.reach))
        self.chosen.ravel()[near[_least(slack.ravel()[near], self.intake)]] = True
        return True


def _least(values: np.ndarray, count: int) -> Int[np.ndarray, "count"]:
    return np.argpartition(values, count)[:count] if len(values) > count else np.arange(len(values))


class _System:
    """The stages' chosen rows, padded to one shape. x holds every stage's z, then every stage's margin."""

    def __init__(self, stages: Sequence[_Stage], balls: bool) -> None:
        parts = [stage.rows() for stage in stages]
        count, free = len(stages), max(stage.subspace.size for stage in stages)
        self.rows = np.zeros((count, max(len(part[2]) for part in parts), free + 1))
        bounds = np.full(self.rows.shape[:2], max(stage.reach for stage in stages))
        self.balls = np.zeros((count if balls else 0, 1 + free))
        for i, (stage, (on_z, on_margin, own)) in enumerate(zip(stages, parts, strict=True)):
            self.rows[i, : len(own), : on_z.shape[1]] = on_z
            self.rows[i, : len(own), -1] = on_margin
            bounds[i, : len(own)] = own
            if balls:
                self.balls[i, : 1 + stage.subspace.size] = stage.subspace.radius, *stage.subspace.centre
        self.bounds, self.leads = bounds.ravel(), bounds[self.rows[:, :, -1] > 0]
        self.gain = np.repeat([0.0, 1.0], [count * free, count])
        self._order = np.column_stack([*self.unpack(np.arange(len(self.gain)))])
        self._inverse_order = self._order.ravel().argsort()

    def unpack(self, x: Vector) -> tuple[np.ndarray, np.ndarray]:
        count = len(self.rows)
        return x[:-count].reshape(count, -1), x[-count:]

    def apply(self, x: Vector) -> Vector:
        return (self.rows @ x[self._order][:, :, None]).ravel()

    def adjoint(self, y: Vector) -> Vector:
        return (y.reshape(len(self.rows), 1, -1) @ self.rows).ravel()[self._inverse_order]

    def factor(self, weights: Vector, curvature: np.ndarray) -> Callable[[Vector], Vector]:
        normal = self.rows.mT @ (self.rows * weights.reshape(len(self.rows), -1, 1))
        normal[: len(curvature), :-1, :-1] += curvature
        diagonal = np.einsum("sii->si", normal)
        diagonal += np.where(diagonal > 0, 1e-15 * diagonal, 1)
        return lambda b: np.linalg.solve(normal, b[self._order][:, :, None]).ravel()[self._inverse_order]
