"""The linear program of an attacker that may change any reward, the target's own too, and keeps paying.

Its unknowns are the changes ΔV to the values of the live states, and one number m to maximise:

    P·ΔV_{h+1} − ΔV_h(s) + weight·m ≤ upper      for every action
    ΔV_h(s) − P·ΔV_{h+1} + weight·m ≤ raised     for the target's action on its support

The change to the target's reward is then ΔV_h(s) − P·ΔV_{h+1}.
"""

from typing import NamedTuple

import clarabel
import numpy as np
from jaxtyping import Float
from scipy import sparse

from attackers.programs.solvers.chain import Chain, Link
from attackers.programs.solvers.interior import maximise
from attackers.programs.solvers.program import PairTable, SolverError
from attackers.programs.solvers.sparse_cone import maximise_last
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


class ForcingProgram(NamedTuple):
    """Its bounds are in a unit near the answer's size."""

    mdp: LinearMDP
    policy: Actions
    support: StateMask
    live: StateMask
    upper: PairTable
    weight: PairTable
    raised: Values
    raised_weight: float


def solve(program: ForcingProgram) -> tuple[Values, float]:
    """ΔV, and the largest m."""
    mdp, states = program.mdp, program.live.sum(axis=1).astype(float)
    one_hot, rows = isinstance(mdp.features, OneHotFeatures), states * (mdp.actions + 1)
    width = np.append(states[1:], 0) if one_hot else mdp.dim
    density = np.count_nonzero(mdp.mu) / mdp.mu.size if one_hot else 1.0
    entries = (rows * (2 + density * (mdp.states if one_hot else mdp.dim))).sum()
    work = (rows * width**2 + 6 * np.minimum(states, width) ** 2 * np.maximum(states, width)).sum()
    methods = [_by_chain] if work <= MAX_DENSE_WORK and rows.sum() <= MAX_ROWS else []
    if entries <= MAX_SPARSE_ENTRIES:
        methods.insert(int(density >= SPARSE), _by_clarabel)
    failure = SolverError("its program is too large")
    for method in methods:
        try:
            x = method(program)
        except SolverError as error:
            failure = error
            continue
        values = np.zeros(program.live.shape)
        values[program.live] = x[:-1]
        return values, float(x[-1])
    raise failure


class _Rows(NamedTuple):
    """Of one stage, by live state: each action, then the target's from below. Off the support that repeats a row."""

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
        where, pinned = (stage, states[:, None], actions), program.support[stage, states]
        sign, bounds, weight = (
            np.ones(actions.shape),
            program.upper[where],
            program.weight[where].astype(float),
        )
        sign[pinned, -1], weight[pinned, -1] = -1, program.raised_weight
        bounds[pinned, -1] = program.raised[stage, states[pinned]]
        return _Rows(
            (states[:, None] * count + actions).ravel(), sign.ravel(), bounds.ravel(), weight.ravel()
        )


def _onward(program: ForcingProgram, stage: int) -> Float[np.ndarray, "dim state"]:
    """The columns of μ that lead to live states."""
    last = stage + 1 == program.mdp.horizon
    return program.mdp.mu_at(stage)[:, [] if last else program.live[stage + 1]]


def _by_chain(program: ForcingProgram) -> np.ndarray:
    mdp, nothing, no_box = program.mdp, np.zeros(0), np.zeros((0, 0))
    links = [Link(np.zeros((0, 1)), no_box, np.zeros((1, program.live[0].sum())), nothing, nothing, 0, 0)]
    signs: list[np.ndarray] = []
    shared: dict = {}
    for h in np.flatnonzero(program.live.any(axis=1)).tolist():
        rows, spread = _Rows.of(program, h), _onward(program, h)
        key = (h % mdp.features.shape[0], rows.pairs.tobytes())
        if key not in shared:
            shared[key] = mdp.features.matrix(h)[rows.pairs]
        phi = shared[key]
        if sparse.issparse(phi):  # The next states are then fewer than the features.
            spread = np.eye(max(spread.shape[1], 1), spread.shape[1])
            phi = phi @ _onward(program, h) @ spread.T
        links.append(Link(phi, no_box, spread, rows.bounds, rows.weight, 0, int(program.live[h].sum())))
        signs.append(rows.sign)
    chain = Chain(links)
    chain.sign = np.concatenate(signs)
    return maximise(chain, size=1.0, unit=1.0)


def _by_clarabel(program: ForcingProgram) -> np.ndarray:
    """With dense features, w = μ·ΔV are unknowns too, which keeps the rows short."""
    mdp, stages = program.mdp, range(program.mdp.horizon)
    rows = [_Rows.of(program, h) for h in stages]
    sign, bounds, weight = (np.concatenate(column) for column in list(zip(*rows, strict=True))[1:])
    phi = sparse.block_diag([sparse.csr_array(mdp.features.matrix(h)[rows[h].pairs]) for h in stages], "csr")
    first = sparse.csr_array((0, int(program.live[0].sum())))
    mu = sparse.block_diag([first, *(sparse.csr_array(_onward(program, h)) for h in stages)], "csr")
    own = sparse.kron(sparse.eye_array(mu.shape[1]), np.ones((mdp.actions + 1, 1)))
    one_hot = isinstance(mdp.features, OneHotFeatures)
    matrix = sparse.diags_array(sign) @ (phi @ mu - own if one_hot else sparse.hstack([phi, -own]))
    matrix = sparse.hstack([matrix, weight[:, None]], "csr")
    cones = [clarabel.NonnegativeConeT(len(bounds))]
    if not one_hot:
        zeros = np.zeros(mu.shape[0])
        matrix = sparse.vstack([matrix, sparse.hstack([-sparse.eye_array(len(zeros)), mu, zeros[:, None]])])
        bounds, cones = np.concatenate([bounds, zeros]), [*cones, clarabel.ZeroConeT(len(zeros))]
    return maximise_last(sparse.csc_array(matrix), bounds, cones)[-mu.shape[1] - 1 :]
