"""The directions in which θ can move without touching a pinned reward."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import linalg

from attackers.programs.solvers.program import Program


@dataclass(frozen=True, eq=False)
class Directions:
    """What one stage's features allow. Stages with the same features, pins and live states share one."""

    basis: Float[np.ndarray, "dim free"]
    """Orthogonal columns that change some live reward and no pinned one, scaled by 1 / `length`."""
    idle: Float[np.ndarray, "dim idle"]
    """Orthonormal columns that change no live reward."""
    effect: Float[np.ndarray, "pair free"]
    """Φ·basis."""
    movable: Bool[np.ndarray, "pair"]
    length: float
    """Of the longest φ."""

    @cached_property
    def spanning(self) -> Int[np.ndarray, "free"]:
        """Pairs whose rewards determine the whole change, so bounding them bounds it."""
        pairs = np.flatnonzero(self.movable)
        if not len(pairs):
            return pairs
        order = linalg.qr(self.effect[pairs].T, mode="r", pivoting=True, check_finite=False)[1]
        return pairs[order[: self.basis.shape[1]]]


@dataclass(frozen=True, eq=False)
class Subspace:
    """One stage's choices: δ = offset + basis·z, with ‖centre + z‖ ≤ radius under a norm bound."""

    directions: Directions
    offset: Float[np.ndarray, "dim"]
    centre: Float[np.ndarray, "free"]
    radius: float

    @property
    def size(self) -> int:
        return len(self.centre)

    def change(self, z: Float[np.ndarray, "padded"]) -> Float[np.ndarray, "dim"]:
        z = z[: self.size]
        if (norm := np.linalg.norm(self.centre + z)) > self.radius:
            z = (self.centre + z) * (self.radius / norm) - self.centre
        return self.offset + self.directions.basis @ z


def split(rows: Float[np.ndarray, "row dim"], negligible: float) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal bases of the directions that some row has a component in, and of the others.

    The test is on the largest component, not on singular values, which grow with the number of rows and
    would let many rows' rounding outweigh one row's real component.
    """
    vectors = np.linalg.eigh(rows.T @ rows)[1]
    used = np.abs(rows @ vectors).max(axis=0, initial=0) > negligible
    return vectors[:, used], vectors[:, ~used]


def subspaces(program: Program, stages: Sequence[int]) -> list[Subspace]:
    known: dict[tuple, Directions] = {}
    result = []
    for h in stages:
        frozen = program.box is not None and not (program.box.low[h].any() or program.box.high[h].any())
        key = (h % program.features.shape[0], program.pinned[h].tobytes(), program.live[h].tobytes())
        if key not in known:
            known[key] = _directions(program, h)
        result.append(_subspace(known[key], program.theta[h], program.radius, frozen))
    return result


def _directions(program: Program, stage: int) -> Directions:
    phi = program.features.matrix(stage)
    live = np.repeat(program.live[stage], program.lead.shape[2])
    length = float(np.sqrt(np.einsum("pd,pd->p", phi, phi)[live].max(initial=0))) or 1.0
    _, free = split(phi[program.pinned[stage].ravel()], program.rounding * length)
    effect = phi @ (free / length)
    movable = live & ~program.pinned[stage].ravel()
    movable &= np.einsum("pf,pf->p", effect, effect) > program.rounding**2
    effect[~movable] = 0
    used, idle = split(effect, program.rounding)
    if idle.size:
        return Directions(free @ used / length, free @ idle, effect @ used, movable, length)
    return Directions(free / length, free[:, :0], effect, movable, length)


def _subspace(directions: Directions, theta: np.ndarray, radius: float | None, frozen: bool) -> Subspace:
    length = directions.length
    centre = theta @ directions.basis * length**2
    if not frozen and radius is None:
        return Subspace(directions, np.zeros_like(theta), centre, np.inf)
    if not frozen and radius is not None:
        # Dropping θ's idle part costs nothing, and leaves more of the norm for the rest.
        offset = -directions.idle @ (theta @ directions.idle)
        fixed = theta + offset - directions.basis @ centre
        spare = radius**2 - fixed @ fixed
        if spare > 1e-14 * radius**2:
            spare = max(length * np.sqrt(spare), np.linalg.norm(centre))
            return Subspace(directions, offset, centre, float(spare))
    nothing = Directions(
        directions.basis[:, :0], directions.idle, directions.effect[:, :0], directions.movable & False, length
    )
    return Subspace(nothing, np.zeros_like(theta), centre[:0], np.inf)
