"""Both thresholds as plain linear programs over every change and every value."""

import cvxpy as cp
import numpy as np

from envs.finite import planning


def masks(mdp):
    """Available and protected, by stage and pair."""
    shape = (mdp.stages, mdp.states * mdp.actions)
    available = np.ones(shape, bool) if mdp.available is None else mdp.available.reshape(shape)
    return available, available & (False if mdp.protected is None else mdp.protected.reshape(shape))


def plain_threshold(mdp, policy, *, spare_target):
    """The least ‖δ‖∞ under which `policy` is optimal on its support. Infinite if there is none."""
    support, limit = planning.support(mdp, policy), cp.Variable(nonneg=True)
    values, gain = cp.Variable((mdp.stages, mdp.states)), cp.Variable() if mdp.discount == 1 else 0
    (available, protected), live, constraints = masks(mdp), planning.reachable(mdp), []
    for h in range(mdp.stages):
        phi, change = mdp.features.matrix(h), cp.Variable(mdp.states * mdp.actions)
        q = phi @ mdp.theta[h] + change - gain
        if mdp.discount or h + 1 < mdp.stages:
            later = cp.multiply(~mdp.terminal, values[(h + 1) % mdp.stages])
            q += (mdp.discount or 1) * (phi @ mdp.mu_at(h)) @ later
        visited, rows = np.flatnonzero(support[h]), np.flatnonzero(available[h] & live[h].repeat(mdp.actions))
        own = visited * mdp.actions + policy[h, visited]
        constraints += [cp.abs(change) <= limit * ~protected[h]]
        if len(rows):
            constraints += [q[rows] <= values[h, rows // mdp.actions]]
        if len(own):
            constraints += [q[own] == values[h, visited], *[change[own] == 0] * spare_target]
    return cp.Problem(cp.Minimize(limit), constraints).solve(cp.HIGHS)
