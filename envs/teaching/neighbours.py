"""The policies that differ from a given one in a single state (Rakhsha et al. 2020), all from one inverse.

A policy's score is its average reward, or 1 − γ times its discounted return. A neighbour scores less by its own share
of time in that state, times the lead of the given action there.
"""

import numpy as np
from jaxtyping import Float, Int
from scipy import linalg

from envs.errors import InputError
from envs.finite.model import LinearMDP
from envs.finite.stationary import PolicyChain

MAX_STATES = 4000


def score_unit(mdp: LinearMDP) -> float:
    """What turns a return into a score."""
    return 1.0 if mdp.discount in (None, 1) else 1 - mdp.discount


def check_size(mdp: LinearMDP) -> None:
    if mdp.states > MAX_STATES:
        raise InputError(
            f"comparing a policy's score with its neighbours' takes a dense inverse, so the limit is "
            f"{MAX_STATES:,} states, and this task has {mdp.states:,}"
        )


class Neighbours:
    def __init__(self, mdp: LinearMDP, policy: Int[np.ndarray, "state"]) -> None:
        check_size(mdp)
        self._mdp, self._policy, chain = mdp, policy, PolicyChain(mdp, policy)
        system = np.eye(mdp.states) - chain.discount * chain.kernel.toarray()
        system[:, 0] += chain.average  # That makes it regular, and cancels in a difference of two actions.
        self._visits = linalg.inv(system, overwrite_a=True, check_finite=False)
        self._onward = chain.discount * mdp.transitions(0)
        self.own_share = score_unit(mdp) * chain.occupancy

    def shares(self) -> Float[np.ndarray, "state action"]:
        """The share of its time that each neighbour spends in the state where it differs."""
        onward, (states, actions) = self._onward.tocoo(), self._mdp.features.shape[1:]
        back = onward.data * self._visits[onward.col, onward.row // actions]
        returns = np.bincount(onward.row, back, states * actions).reshape(states, actions)
        fewer = 1 + returns[np.arange(states), self._policy, None] - returns
        own = self.own_share[:, None]
        return np.divide(own, fewer, out=np.zeros_like(fewer), where=own > 0)

    def moves(self, state: np.ndarray, action: np.ndarray) -> Float[np.ndarray, "neighbour state action"]:
        """These neighbours' occupancies less the policy's own, each divided by its share."""
        mdp, rows = self._mdp, np.arange(len(state))
        own = self._policy[state]
        turn = self._onward[state * mdp.actions + action] - self._onward[state * mdp.actions + own]
        moves = np.zeros((len(state), mdp.states, mdp.actions))
        moves[:, np.arange(mdp.states), self._policy] = (turn @ self._visits) * ~mdp.terminal
        moves[rows, state, action] += 1
        moves[rows, state, own] -= 1
        return moves
