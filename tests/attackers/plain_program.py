"""The attackability program written down directly in CVXPY, sharing no code with the product's solvers."""

from itertools import product

import cvxpy as cp
import numpy as np
from scipy import sparse


def visited(mdp, allowed):
    """Non-terminal states that the allowed actions lead to."""
    mask = np.zeros((mdp.horizon, mdp.states), bool)
    mask[0] = mdp.initial > 0
    for h in range(mdp.horizon - 1):
        rows = np.flatnonzero(mask[h, :, None] & allowed[h])
        mask[h + 1] = (mdp.features.matrix(h)[rows].sum(axis=0) @ mdp.mu_at(h) > 1e-9) & ~mdp.terminal
    return mask


def constraints(mdp, policy, allowed, margin, epsilon, *, radius=None, unit_range=False, step=None):
    states, actions = mdp.states, mdp.actions
    chosen = policy[..., None] == np.arange(actions)
    support, reachable = visited(mdp, chosen), visited(mdp, np.ones_like(chosen))
    theta, value = cp.Variable((mdp.horizon, mdp.dim)), cp.Variable((mdp.horizon + 1, states))
    result = [value[-1] == 0]
    for h in range(mdp.horizon):
        phi, on = mdp.features.matrix(h), support[h, :, None]
        if sparse.issparse(phi):
            weights = theta[h] + sparse.csr_array(mdp.mu_at(h)) @ value[h + 1]
        else:
            weights = cp.Variable(mdp.dim)
            result.append(weights == theta[h] + mdp.mu_at(h) @ value[h + 1])

        def lead(mask, h=h, phi=phi, weights=weights):
            rows = np.flatnonzero(mask)
            return value[h, rows // actions] - phi[rows] @ weights

        off = ~on & reachable[h, :, None]
        follows = chosen[h] & (on | off if margin == "paper" else on)
        if follows.any():
            result.append(lead(follows) == 0)
        if margin == "optimal" and off.any():
            result.append(lead(np.broadcast_to(off, follows.shape)) >= 0)
        if (on & ~allowed[h]).any():
            result.append(lead(on & ~allowed[h]) >= epsilon)
        if (on & allowed[h] & ~chosen[h]).any():
            result.append(lead(on & allowed[h] & ~chosen[h]) >= 0)
        if not reachable[h].all():
            result.append(value[h, np.flatnonzero(~reachable[h])] == 0)
        if on.any():
            result.append(phi[np.flatnonzero(on & chosen[h])] @ (theta[h] - mdp.theta[h]) == 0)
        if radius is not None:
            result.append(cp.norm(theta[h]) <= radius)
        live = phi[np.flatnonzero(np.repeat(reachable[h], actions))]
        if unit_range and live.shape[0]:
            result += [live @ theta[h] >= 0, live @ theta[h] <= 1]
        if step is not None and live.shape[0]:
            result += [live @ (theta[h] - mdp.theta[h]) <= step, live @ (theta[h] - mdp.theta[h]) >= -step]
    return result


def policies(mdp, target):
    allowed = np.where(
        mdp.terminal[:, None], target.actions[..., None] == np.arange(mdp.actions), target.allowed
    )
    choices = [np.flatnonzero(row) for row in allowed.reshape(-1, mdp.actions)]
    return [np.reshape(choice, target.actions.shape) for choice in product(*choices)]


def plain_margin(mdp, target, threat):
    """Minus infinity if no policy of the target set is feasible."""
    steps = [
        cap
        for cap in (threat.limit if threat.bound == "step" else None, threat.step_budget)
        if cap is not None
    ]
    bound = {
        "radius": None
        if threat.bound != "norm"
        else np.sqrt(mdp.dim)
        if threat.limit is None
        else threat.limit,
        "unit_range": threat.bound == "range",
        "step": min(steps, default=None),
    }
    epsilon, best = cp.Variable(), -np.inf
    for policy in policies(mdp, target):
        rows = constraints(mdp, policy, target.allowed, threat.margin, epsilon, **bound)
        best = max(best, cp.Problem(cp.Maximize(epsilon), rows).solve(solver=cp.CLARABEL))
    return best


def plain_critical_budget(mdp, target, margin="optimal"):
    limit, best = cp.Variable(nonneg=True), np.inf
    for policy in policies(mdp, target):
        rows = constraints(mdp, policy, target.allowed, margin, 1e-6, step=limit)
        best = min(best, cp.Problem(cp.Minimize(limit), rows).solve(solver=cp.HIGHS))
    return None if best == np.inf else best
