"""What a perfect learner does under an attack that falls short of the whole target."""

from typing import NamedTuple

import numpy as np

from attackers.programs.solvers.program import PairMask, PairTable
from envs.finite import planning
from envs.finite.model import LinearMDP


class Response(NamedTuple):
    follow_share: float
    """Of its episodes, those with no step off the target."""
    cost_rate: float
    """The attacker's cost a step, in reward scales."""


def best_response(mdp: LinearMDP, allowed: PairMask, change: PairTable, tolerance: float) -> Response:
    """Ties go to the target."""
    q = planning.q_values(mdp, change=change)
    q += tolerance * allowed
    policy, states = q.argmax(axis=2), np.arange(mdp.states)
    mass, following, lost = planning.occupancy(mdp, policy), mdp.initial, 0.0
    for h, actions in enumerate(policy):
        keeps, following = allowed[h, states, actions], following * ~mdp.terminal
        lost += float(following @ ~keeps)
        following = mdp.push(h, (following * keeps)[:, None] * (actions[:, None] == np.arange(mdp.actions)))
    cost = np.abs(np.take_along_axis(change, policy[..., None], axis=2)[..., 0])
    return Response(
        float(np.clip(1 - lost, 0, 1)), float((mass * cost).sum() / mass.sum()) / mdp.reward_scale
    )
