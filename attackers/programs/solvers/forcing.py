"""The linear program of an attacker that may change any reward, the target's own too, and keeps paying.

Its unknowns are the changes ΔV to the values of the live states, and one number m to maximise:

    P·ΔV_{h+1} − ΔV_h(s) + weight·m ≤ upper      for every action
    ΔV_h(s) − P·ΔV_{h+1} + weight·m ≤ raised     for the target's action on its support

The change to the target's reward is then ΔV_h(s) − P·ΔV_{h+1}. Without a horizon the one stage follows itself, and P
is discounted. With average reward the change to the gain is added to each ΔV_h(s). Values then matter only up to a
constant, so the first state's is held at 0, and its unknown stands for that change.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import clarabel
import numpy as np
from jaxtyping import Float
from scipy import linalg, sparse

from attackers.programs.solvers import first_order
from attackers.programs.solvers.chain import Chain, Link
from attackers.programs.solvers.interior import Vector, maximise
from attackers.programs.solvers.program import InfeasibleError, PairTable, SolverError, onward
from attackers.programs.solvers.sparse_cone import factorises, maximise_last
from envs.finite.features import OneHotFeatures
from envs.finite.model import LinearMDP
from envs.finite.planning import Actions, StateMask

Values = Float[np.ndarray, "stage state"]

SPARSE = 0.1
"""With one-hot features, the share of nonzero transitions below which a sparse factorisation is the faster."""
MAX_SPARSE_ENTRIES = 2_000_000
MAX_DENSE_WORK = 5e9
"""Multiplications in one Newton step."""
MAX_ROWS = 1_500_000
MAX_FIRST_ORDER_ENTRIES = 20_000_000


class ForcingProgram(NamedTuple):
    """Its bounds are in a unit near the answer's size."""

    mdp: LinearMDP
    policy: Actions
    support: StateMask
    live: StateMask
    upper: PairTable
    weight: PairTable
    raised: Values
    raised_weight: Values


def solve(program: ForcingProgram) -> tuple[Values, float]:
    """The change to the target's rewards, and the largest m."""
    failure = SolverError("its program is too large")
    for method in _methods(program):
        try:
            x = method(program)
        except InfeasibleError:
            raise
        except SolverError as error:
            failure = error
            continue
        return _own_change(program, x[:-1]), float(x[-1])
    raise failure


def approximate(program: ForcingProgram, proved_by: Callable[[PairTable], float]) -> tuple[Values, float]:
    """A good change to the target's rewards, and the best lower bound on −m that a mass on the pairs proved."""
    if not isinstance(program.mdp.features, OneHotFeatures) or _entries(program) > MAX_FIRST_ORDER_ENTRIES:
        raise SolverError("its program is too large")
    matrix, bounds, _ = _assembled(program)
    weight = matrix[:, [-1]].toarray()[:, 0]
    pairs = np.concatenate(
        [h * program.upper[0].size + _Rows.of(program, h).pairs for h in range(program.mdp.stages)]
    )

    def proved_by_prices(prices: Vector) -> float:
        return proved_by(np.bincount(pairs, prices, program.upper.size).reshape(program.upper.shape))

    x, least = first_order.least_budget(matrix[:, :-1], bounds, weight, proved_by_prices)
    return _own_change(program, x), least


def _successors(mdp: LinearMDP) -> float:
    """The mean number of unknowns through which a row sees the next stage."""
    if not isinstance(mdp.features, OneHotFeatures):
        return mdp.dim
    return sum((mdp.kernel(h) != 0).sum() for h in range(len(mdp.mu))) / (len(mdp.mu) * mdp.dim)


def _entries(program: ForcingProgram) -> float:
    return program.live.sum() * (program.mdp.actions + 1) * (2 + _successors(program.mdp))


def _methods(program: ForcingProgram) -> Sequence[Callable[[ForcingProgram], Vector]]:
    """Those that can take a program of this size, the fastest first."""
    mdp, states = program.mdp, program.live.sum(axis=1).astype(float)
    one_hot, rows = isinstance(mdp.features, OneHotFeatures), states * (mdp.actions + 1)
    successors, fits_clarabel = _successors(mdp), _entries(program) <= MAX_SPARSE_ENTRIES
    if mdp.discount is not None:
        work = rows[0] * min(states[0] ** 2, (successors / SPARSE) ** 2) + states[0] ** 3 / 6
        fits_clarabel = fits_clarabel and (not one_hot or factorises(mdp, program.live[0]))
        methods = [_by_cholesky] if one_hot and work <= MAX_DENSE_WORK else []
        return [*methods, _by_clarabel] if fits_clarabel else methods
    width = np.append(states[1:], 0) if one_hot else mdp.dim
    work = (rows * width**2 + 6 * np.minimum(states, width) ** 2 * np.maximum(states, width)).sum()
    fits_chain = work <= MAX_DENSE_WORK and rows.sum() <= MAX_ROWS
    methods = [_by_chain] if fits_chain else []
    if fits_clarabel:
        methods.insert(int(not one_hot or successors >= SPARSE * mdp.states), _by_clarabel)
    return methods


def _own_change(program: ForcingProgram, unknowns: Vector) -> Values:
    """What makes the policy's action as good as its state's new value."""
    mdp, values, gain = program.mdp, np.zeros(program.live.shape), 0.0
    values[program.live] = unknowns
    if mdp.discount == 1:
        gain, values[0, program.live[0].argmax()] = unknowns[0], 0
    later = values if mdp.discount else np.vstack([values[1:], np.zeros(mdp.states)])
    states = np.arange(mdp.states)
    return values + gain - [mdp.backup(h, later[h])[states, own] for h, own in enumerate(program.policy)]


class _Rows(NamedTuple):
    """Of one stage, by live state: each action, then the target's from below.

    Off the support that repeats a row, as does an action that is not available.
    """

    pairs: np.ndarray
    sign: np.ndarray
    bounds: np.ndarray
    weight: np.ndarray

    @staticmethod
    def of(program: ForcingProgram, stage: int) -> "_Rows":
        count, states = program.mdp.actions, np.flatnonzero(program.live[stage])
        actions = np.column_stack(
            [np.tile(np.arange(count), (len(states), 1)), program.policy[stage, states]]
        )
        actions = program.mdp.executed(stage, states[:, None], actions)
        where, pinned = (stage, states[:, None], actions), program.support[stage, states]
        sign, bounds, weight = (
            np.ones(actions.shape),
            program.upper[where],
            program.weight[where].astype(float),
        )
        sign[pinned, -1], weight[pinned, -1] = -1, program.raised_weight[stage, states[pinned]]
        bounds[pinned, -1] = program.raised[stage, states[pinned]]
        return _Rows(
            (states[:, None] * count + actions).ravel(), sign.ravel(), bounds.ravel(), weight.ravel()
        )


def _by_chain(program: ForcingProgram) -> np.ndarray:
    mdp, nothing, no_box = program.mdp, np.zeros(0), np.zeros((0, 0))
    links = [Link(np.zeros((0, 1)), no_box, np.zeros((1, program.live[0].sum())), nothing, nothing, 0, 0)]
    signs: list[np.ndarray] = []
    shared: dict = {}
    for h in np.flatnonzero(program.live.any(axis=1)).tolist():
        rows, columns = _Rows.of(program, h), onward(mdp, h, program.live)
        key = (h % mdp.features.shape[0], rows.pairs.tobytes())
        if key not in shared:
            shared[key] = mdp.features.matrix(h)[rows.pairs]
        phi, spread = shared[key], columns
        if sparse.issparse(phi):  # The next states are then fewer than the features.
            spread = np.eye(max(spread.shape[1], 1), spread.shape[1])
            phi = phi @ columns @ spread.T
        links.append(Link(phi, no_box, spread, rows.bounds, rows.weight, 0, int(program.live[h].sum())))
        signs.append(rows.sign)
    chain = Chain(links)
    chain.sign = np.concatenate(signs)
    return maximise(chain, size=1.0, unit=1.0)


def _assembled(program: ForcingProgram) -> tuple[sparse.csr_array, Vector, sparse.csr_array]:
    """The rows on ΔV and m, their bounds, and μ. With dense features w = μ·ΔV come first, which keeps rows short."""
    mdp, stages = program.mdp, range(program.mdp.stages)
    rows = [_Rows.of(program, h) for h in stages]
    sign, bounds, weight = (np.concatenate(column) for column in list(zip(*rows, strict=True))[1:])
    phi = sparse.block_diag([sparse.csr_array(mdp.features.matrix(h)[rows[h].pairs]) for h in stages], "csr")
    first = sparse.csr_array((0, 0 if mdp.discount else int(program.live[0].sum())))
    mu = sparse.block_diag([first, *(sparse.csr_array(onward(mdp, h, program.live)) for h in stages)], "csr")
    own = sparse.eye_array(mu.shape[1], format="csr")
    if mdp.discount == 1:
        mu = sparse.hstack([sparse.csr_array((mdp.dim, 1)), mu[:, 1:]], "csr")
        own = sparse.hstack([np.ones((mu.shape[1], 1)), own[:, 1:]], "csr")
    own = own[np.arange(mu.shape[1]).repeat(mdp.actions + 1)]
    one_hot = isinstance(mdp.features, OneHotFeatures)
    matrix = sparse.diags_array(sign) @ (phi @ mu - own if one_hot else sparse.hstack([phi, -own]))
    return sparse.hstack([matrix, sparse.csr_array(weight[:, None])], "csr"), bounds, mu


def _by_clarabel(program: ForcingProgram) -> Vector:
    matrix, bounds, mu = _assembled(program)
    cones = [clarabel.NonnegativeConeT(len(bounds))]
    if not isinstance(program.mdp.features, OneHotFeatures):
        zeros = np.zeros(mu.shape[0])
        matrix = sparse.vstack([matrix, sparse.hstack([-sparse.eye_array(len(zeros)), mu, zeros[:, None]])])
        bounds, cones = np.concatenate([bounds, zeros]), [*cones, clarabel.ZeroConeT(len(zeros))]
    return maximise_last(sparse.csc_array(matrix), bounds, cones)[-mu.shape[1] - 1 :]


def _by_cholesky(program: ForcingProgram) -> Vector:
    return maximise(_OneBlock(*_assembled(program)[:2]), size=1.0, unit=1.0)


class _OneBlock:
    """Rows whose Newton system is factorised as one dense matrix."""

    def __init__(self, rows: sparse.csr_array, bounds: Vector) -> None:
        self.rows: Any = (
            rows if rows.nnz < SPARSE * np.prod(rows.shape) and rows.nnz > 10_000 else rows.toarray()
        )
        self.bounds, self.balls = bounds, np.zeros((0, 1))
        self.gain = np.eye(1, rows.shape[1], rows.shape[1] - 1)[0]

    def apply(self, x: Vector) -> Vector:
        return self.rows @ x

    def adjoint(self, y: Vector) -> Vector:
        return y @ self.rows

    def factor(self, weights: Vector, curvature: np.ndarray) -> Callable[[Vector], Vector]:
        normal = self.rows.T @ (self.rows * weights[:, None])
        normal = normal.toarray() if sparse.issparse(normal) else normal
        np.einsum("ii->i", normal)[:] *= 1 + 1e-14
        factors = linalg.cho_factor(normal, overwrite_a=True, check_finite=False)
        return lambda b: linalg.cho_solve(factors, b, check_finite=False)
