"""What a perfect learner does under an attack that falls short of the whole target."""

import numpy as np

from attackers.programs.solvers.program import PairMask, PairTable
from envs.finite import planning
from envs.finite.model import LinearMDP


def follow_share(mdp: LinearMDP, allowed: PairMask, change: PairTable, tolerance: float) -> float:
    """Of the best response's episodes, those with no step off the target. Ties go to the target."""
    q = planning.q_values(mdp, change=change)
    q += tolerance * allowed
    policy, states = q.argmax(axis=2), np.arange(mdp.states)
    following, lost = mdp.initial, 0.0
    for h, actions in enumerate(policy):
        keeps, following = allowed[h, states, actions], following * ~mdp.terminal
        lost += float(following @ ~keeps)
        following = mdp.push(h, (following * keeps)[:, None] * (actions[:, None] == np.arange(mdp.actions)))
    return float(np.clip(1 - lost, 0, 1))
