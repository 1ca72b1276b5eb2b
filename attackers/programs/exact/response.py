"""What a perfect learner does under an attack that falls short of the whole target."""

import numpy as np

from attackers.programs.solvers.program import PairMask, PairTable
from envs.finite import planning
from envs.finite.model import LinearMDP


def follow_share(mdp: LinearMDP, allowed: PairMask, change: PairTable, tolerance: float) -> float:
    """Of the best response's episodes, those with no step off the target. Ties go to the target.

    Without a horizon it is the share of its steps that are on the target, discounted or in the long run.
    """
    q = planning.q_values(mdp, change=change)
    q += tolerance * allowed
    policy, states = q.argmax(axis=2), np.arange(mdp.states)
    if mdp.discount is not None:
        visits = planning.occupancy(mdp, policy)[0]
        return float(1 - visits @ ~allowed[0, states, policy[0]] / visits.sum())
    following, lost = mdp.initial, 0.0
    for h, actions in enumerate(policy):
        keeps, following = allowed[h, states, actions], following * ~mdp.terminal
        lost += float(following @ ~keeps)
        following = mdp.push(h, (following * keeps)[:, None] * (actions[:, None] == np.arange(mdp.actions)))
    return float(np.clip(1 - lost, 0, 1))
