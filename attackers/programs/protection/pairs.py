"""Protection as a user can apply it: to a state and action, at every stage."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from attackers.programs.harm.tables import changeable
from attackers.programs.solvers.program import PairTable, protected_pairs
from envs.finite.model import LinearMDP

StatePair = tuple[int, int]
"""A state and an action."""


def protecting(mdp: LinearMDP, pairs: Iterable[StatePair]) -> LinearMDP:
    """With these protected as well."""
    protected = protected_pairs(mdp).copy()
    for state, action in pairs:
        protected[:, state, action] = True
    return replace(mdp, protected=protected)


def leverage(mdp: LinearMDP, difference: PairTable) -> Float[np.ndarray, "state action"]:
    """How far a unit of change to each reward can move the gap between two policies, given their visits' difference."""
    return (np.abs(difference) * changeable(mdp)).sum(axis=0)


def largest(table: Float[np.ndarray, "state action"], count: int) -> list[StatePair]:
    """In order, and only where it is positive."""
    order = np.argsort(-table, axis=None, kind="stable")[:count]
    return [divmod(int(index), table.shape[1]) for index in order if table.flat[index] > 0]
