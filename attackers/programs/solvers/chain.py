"""Stages linked by off-support states, with dense features: one program with a block-tridiagonal system.

Stage h owns the unknowns x_h = (z_h, ΔV_{h+1}), and its rows see them only through the d numbers
δ_h + μ_h ΔV_{h+1}. So each Newton step takes one Cholesky factorisation a stage, of size at most 2d.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise

import numpy as np
from scipy.linalg import blas, lapack

from attackers.programs.solvers.interior import Vector, maximise
from attackers.programs.solvers.program import Program, TooLargeError, Weights
from attackers.programs.solvers.stages import reach_of, scales
from attackers.programs.solvers.subspace import Subspace

DAMPINGS = (0, 1e-15, 1e-13, 1e-11)
MAX_ENTRIES = 150_000_000
"""Of the linked stages' reachable pairs times d."""


def check_size(program: Program, block: range) -> None:
    entries = int(program.live[block].sum()) * program.lead.shape[2] * program.features.dim
    if entries > MAX_ENTRIES:
        raise TooLargeError(
            "states off the target's support link its stages, whose reachable pairs have "
            f"{entries:,} feature entries; the limit is {MAX_ENTRIES:,}"
        )


def solve(program: Program, block: range, subspaces: Sequence[Subspace]) -> tuple[Weights, float]:
    """The change of each stage, and their common margin."""
    shared: dict = {}
    links = [_link(program, h, subspace, shared) for h, subspace in zip(block, subspaces, strict=True)]
    system = Chain(links)
    if program.radius is not None:
        system.balls = np.zeros((len(block), system.balls.shape[1]))
        for ball, subspace in zip(system.balls, subspaces, strict=True):
            ball[: 1 + subspace.size] = subspace.radius if subspace.size else 1, *subspace.centre
    reaches = [reach_of(program, h, subspace) for h, subspace in zip(block, subspaces, strict=True)]
    x = maximise(system, *scales(system.bounds[system.on_margin > 0], reaches))
    changes = [subspace.change(x[link.own]) for subspace, link in zip(subspaces, links, strict=True)]
    return np.stack(changes), float(x[-1])


def _link(program: Program, stage: int, subspace: Subspace, shared: dict) -> "Link":
    judged = np.flatnonzero(program.rivals[stage] | program.ties[stage])
    states = np.flatnonzero(program.detours[stage].any(axis=1))
    pairs = np.concatenate([judged, _equally_many(program.detours[stage], states)])
    # Stages with the same rows share one copy of them, which then stays in the processor's cache.
    key = (stage % program.features.shape[0], pairs.tobytes(), id(subspace.directions))
    movable = np.flatnonzero(subspace.directions.movable & (program.box is not None))
    if key not in shared:
        shared[key] = program.features.matrix(stage)[pairs], subspace.directions.effect[movable]
    (phi, effect), bounds = shared[key], program.lead[stage].ravel()[pairs]
    if (box := program.box) is not None:
        bounds = np.concatenate([bounds, -box.low[stage].ravel()[movable], box.high[stage].ravel()[movable]])
    on_margin = np.zeros(len(bounds))
    on_margin[: len(judged)] = program.rivals[stage].ravel()[judged]
    spread = np.hstack([subspace.directions.basis, program.into_detours(stage)])
    return Link(phi, effect, spread, bounds, on_margin, len(judged), len(states))


def _equally_many(mask: np.ndarray, states: np.ndarray) -> np.ndarray:
    """The masked pairs of these states. Where their numbers differ, each state's first one fills its gaps."""
    rows, actions = mask[states], mask.shape[1]
    if len(np.unique(rows.sum(axis=1))) <= 1:
        return np.flatnonzero(mask)
    return (
        states[:, None] * actions + np.where(rows, np.arange(actions), rows.argmax(axis=1)[:, None])
    ).ravel()


class Link:
    """One stage's rows: `judged` leads, then equally many for each of `states` detours, then the box's two ends.

    A row on Q is phi·spread·(z, ΔV of the next stage), less its own state's ΔV for a detour. One of the box is
    effect·z.
    """

    own: np.ndarray
    """Where its unknowns are in x."""
    values: slice
    """Where the ΔV of its own detour states are in x."""

    def __init__(
        self,
        phi: np.ndarray,
        effect: np.ndarray,
        spread: np.ndarray,
        bounds: Vector,
        on_margin: Vector,
        judged: int,
        states: int,
    ) -> None:
        self.phi, self.effect, self.spread, self.bounds, self.on_margin = (
            phi,
            effect,
            spread,
            bounds,
            on_margin,
        )
        self.free, self.judged, self.states = effect.shape[1], judged, states
        self.each = (len(phi) - judged) // max(states, 1)

    def parts(self, rows: Vector) -> tuple[Vector, np.ndarray, Vector, Vector]:
        """Views of: all rows on Q, the detours by state, and the box's low and high ends."""
        on_q, box = rows[: len(self.phi)], rows[len(self.phi) :].reshape(2, -1)
        return on_q, on_q[self.judged :].reshape(self.states, self.each), box[0], box[1]


class Chain:
    """x holds every stage's z, padded to one length, then every ΔV, then the margin."""

    sign: Vector | float = 1.0
    """Of each row, without its term in the margin. Rows with −1 bound their value from below."""

    def __init__(self, links: Sequence[Link]) -> None:
        self.links, free = links, max(link.free for link in links)
        ends = len(links) * free + np.cumsum([0, *(link.states for link in links), 0])
        self.balls = np.zeros((0, 1 + free))
        for i, link in enumerate(links):
            link.own = np.r_[i * free : i * free + link.free, ends[i + 1] : ends[i + 2]]
            link.values = slice(ends[i], ends[i + 1])
        self.gain = np.zeros(ends[-1] + 1)
        self.gain[-1] = 1
        self.bounds = np.concatenate([link.bounds for link in self.links])
        self.on_margin = np.concatenate([link.on_margin for link in self.links])
        self.rows = [slice(*pair) for pair in pairwise(np.cumsum([0, *(len(k.bounds) for k in self.links)]))]

    def apply(self, x: Vector) -> Vector:
        result = np.zeros(len(self.bounds))
        for link, rows in zip(self.links, self.rows, strict=True):
            own = x[link.own]
            on_q, detours, low, high = link.parts(result[rows])
            on_q += link.phi @ (link.spread @ own)
            detours -= x[link.values, None]
            np.negative(np.matmul(link.effect, own[: link.free], out=high), out=low)
        return self.sign * result + self.on_margin * x[-1]

    def adjoint(self, y: Vector) -> Vector:
        x = np.zeros(len(self.gain))
        x[-1], y = self.on_margin @ y, self.sign * y
        for link, rows in zip(self.links, self.rows, strict=True):
            on_q, detours, low, high = link.parts(y[rows])
            own = on_q @ link.phi @ link.spread
            own[: link.free] += (high - low) @ link.effect
            x[link.own] += own
            x[link.values] -= detours @ np.ones(link.each)
        return x

    def factor(self, weights: Vector, curvature: np.ndarray) -> Callable[[Vector], Vector]:
        """Near the optimum the weights span more digits than a float has, and rounding can leave a block
        indefinite. The diagonal is then raised, which only slows unknowns that hardly matter."""
        for damping in DAMPINGS:
            with suppress(np.linalg.LinAlgError):
                return self._factor(weights, curvature, damping * weights.max())
        raise np.linalg.LinAlgError("not positive definite")

    def _factor(self, weights: Vector, curvature: np.ndarray, damping: float) -> Callable[[Vector], Vector]:
        parts = [link.parts(weights[rows]) for link, rows in zip(self.links, self.rows, strict=True)]
        factors: list[_Factor] = []
        couplings = []
        for i, (link, (on_q, detours, low, high)) in enumerate(zip(self.links, parts, strict=True)):
            information = _gram(link.phi, on_q)
            dim = len(information)
            coupling = np.zeros((0, dim))
            if link.states:
                pull = detours[:, None] @ link.phi[link.judged :].reshape(link.states, link.each, dim)
                coupling = factors[-1].whiten(pull[:, 0])
                information -= coupling.T @ coupling
            on_z = _gram(link.effect, low + high) + damping * np.eye(link.free)
            if len(curvature):
                on_z += curvature[i, : link.free, : link.free]
            on_values = parts[i + 1][1].sum(axis=1) + damping if i + 1 < len(parts) else np.zeros(0)
            factors.append(_Factor(link.spread, information, on_z, on_values))
            couplings.append(coupling)
        border = self.adjoint(weights * self.on_margin)
        through = self._substitute(factors, couplings, border)
        pivot = max(border[-1] - border @ through, 1e-15 * border[-1])

        def solve(b: Vector) -> Vector:
            x = self._substitute(factors, couplings, b)
            margin = (b[-1] - border @ x) / pivot
            x -= margin * through
            x[-1] = margin
            return x

        return solve

    def _substitute(self, factors: list["_Factor"], couplings: list[np.ndarray], b: Vector) -> Vector:
        """Solves for everything but the margin, which is left at 0."""
        forward, carried = [], np.zeros(0)
        for link, factor, coupling in zip(self.links, factors, couplings, strict=True):
            forward.append(factor.forward(b[link.own] + carried @ coupling @ link.spread))
            carried = forward[-1][link.free :]
        x, carried = np.zeros(len(b)), np.zeros(0)
        for link, factor, coupling, own in reversed(
            list(zip(self.links, factors, couplings, forward, strict=True))
        ):
            own[link.free :] += carried
            x[link.own] = own = factor.backward(own)
            carried = coupling @ (link.spread @ own)
        return x


class _Factor:
    """L with L·Lᵀ = spreadᵀ·information·spread + diag(on_z, on_values).

    However many ΔV there are, the first term sees only d combinations of them. They are scaled and rotated
    so that those come first, and on all the others L is the identity.
    """

    def __init__(
        self, spread: np.ndarray, information: np.ndarray, on_z: np.ndarray, on_values: Vector
    ) -> None:
        self.free, self.scale = len(on_z), on_values[:, None] ** -0.5
        seen = min(len(on_values), len(spread))
        self.size = self.free + seen
        if seen:
            reflectors, self.blocks, _ = lapack.dgeqrt(min(seen, 16), spread[:, self.free :].T * self.scale)
            self.reflectors = reflectors[:, :seen]
            spread = np.hstack([spread[:, : self.free], np.triu(reflectors[:seen]).T])
        block = spread.T @ (information @ spread)
        block[: self.free, : self.free] += on_z
        np.einsum("ii->i", block)[self.free :] += 1
        self.lower = np.asfortranarray(np.linalg.cholesky(block))

    def whiten(self, columns: np.ndarray) -> np.ndarray:
        """The ΔV rows of L⁻¹·columns, for columns that are 0 on z."""
        turned, seen = self._turn(columns * self.scale, "T"), self.size - self.free
        turned[:seen] = blas.dtrsm(1.0, self.lower[self.free :, self.free :], turned[:seen], lower=True)
        return turned

    def forward(self, b: Vector) -> Vector:
        """L⁻¹·b, in place."""
        b[self.free :, None] = self._turn(b[self.free :, None] * self.scale, "T")
        if self.size:
            b[: self.size] = blas.dtrsv(self.lower, b[: self.size], lower=True)
        return b

    def backward(self, b: Vector) -> Vector:
        """L⁻ᵀ·b, in place."""
        if self.size:
            b[: self.size] = blas.dtrsv(self.lower, b[: self.size], lower=True, trans=True)
        b[self.free :, None] = self._turn(b[self.free :, None], "N") * self.scale
        return b

    def _turn(self, columns: np.ndarray, transpose: str) -> np.ndarray:
        if not len(columns):
            return columns
        return lapack.dgemqrt(self.reflectors, self.blocks, columns, trans=transpose)[0]


def _gram(rows: np.ndarray, weights: Vector) -> np.ndarray:
    scaled = rows * np.sqrt(weights)[:, None]
    return scaled.T @ scaled
