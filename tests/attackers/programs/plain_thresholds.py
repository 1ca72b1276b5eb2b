"""Both thresholds as plain linear programs over every change and every value."""

import cvxpy as cp
import numpy as np

from envs.finite import planning


def plain_threshold(mdp, policy, *, spare_target):
    """The least ‖δ‖∞ under which `policy` is optimal on its support."""
    support, limit, later = planning.support(mdp, policy), cp.Variable(nonneg=True), np.zeros(mdp.states)
    constraints = []
    for h in reversed(range(mdp.horizon)):
        phi, value = mdp.features.matrix(h), cp.Variable(mdp.states)
        change = cp.Variable(mdp.states * mdp.actions)
        q = phi @ mdp.theta[h] + change + (phi @ mdp.mu_at(h)) @ later
        visited = np.flatnonzero(support[h])
        own = visited * mdp.actions + policy[h, visited]
        constraints += [cp.abs(change) <= limit, q <= value[np.arange(mdp.states).repeat(mdp.actions)]]
        if len(own):
            constraints += [q[own] == value[visited], *[change[own] == 0] * spare_target]
        later = cp.multiply(~mdp.terminal, value)
    return cp.Problem(cp.Minimize(limit), constraints).solve(cp.HIGHS)
