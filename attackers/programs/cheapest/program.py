"""The cheapest attack as a program in the values.

Let the target's values move by u. A pair's lead then grows by u(s) − γ·P(s, a)·u, less the change to its reward. So u
fixes the change to each of the target's rewards, and the least that each other reward must fall. Only protected
rewards leave constraints.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import sparse

from attackers.programs.solvers.program import PairMask, TooLargeError
from envs.finite.model import LinearMDP
from envs.finite.planning import StateMask

MAX_PAIRS = 2_000_000
MAX_TRANSITIONS = 20_000_000


class ValueProgram(NamedTuple):
    """Minimise the norm of `change(u)`, which must be 0 where `protected`."""

    matrix: sparse.csr_array
    spare: Float[np.ndarray, "pair"]
    """The clean lead less the one required."""
    pinned: Bool[np.ndarray, "pair"]
    """The pairs that set their state's value."""
    protected: Bool[np.ndarray, "pair"]
    order: float

    def change(self, u: Float[np.ndarray, "unknown"]) -> Float[np.ndarray, "pair"]:
        room = self.matrix @ u + self.spare
        return np.where(self.pinned, room, room.clip(max=0))


class ValueShift(NamedTuple):
    u: Float[np.ndarray, "unknown"]
    doubt: float
    """The share of its cost that the best attack might save."""


def check_size(mdp: LinearMDP) -> None:
    pairs = mdp.stages * mdp.states * mdp.actions
    _within("pairs of a state and an action", pairs, MAX_PAIRS)
    stored = max(len(mdp.mu), mdp.features.shape[0])
    transitions = 0
    for stage in range(stored):
        transitions += mdp.transitions(stage).nnz * (mdp.stages // stored)
        _within("possible transitions", transitions, MAX_TRANSITIONS)


def _within(things: str, count: int, limit: int) -> None:
    if count > limit:
        raise TooLargeError(f"the cheapest attack takes at most {limit:,} {things}, over all stages")


def lead_matrix(mdp: LinearMDP, states: StateMask, pairs: PairMask) -> sparse.csr_array:
    """How the leads of `pairs` grow with the values of `states`.

    Where no state is terminal, each stage has one more unknown, which is added to all of its rewards. With average
    reward that is the gain. Otherwise the values could express it, but would have to move far to do so.
    """
    stage, state, _ = np.nonzero(pairs)
    size = mdp.stages * mdp.states
    blocks = [mdp.transitions(h)[pairs[h].ravel()] for h in range(mdp.stages)]
    if mdp.discount is None:
        onward = sparse.block_diag(blocks, "csr") @ sparse.eye_array(size, k=mdp.states)
    else:
        onward = mdp.discount * blocks[0]
    own = sparse.eye_array(size, format="csr")[stage * mdp.states + state]
    matrix = (own - onward)[:, states.ravel()]
    if mdp.terminal.any():
        return matrix
    return sparse.hstack([matrix, sparse.eye_array(mdp.stages, format="csr")[stage]], "csr")
