"""The attackability program written down directly in CVXPY, sharing no code with the product's solvers."""

from itertools import product

import cvxpy as cp
import numpy as np


def visited(mdp, allowed):
    """Non-terminal states that the allowed actions lead to."""
    mask = np.zeros((mdp.horizon, mdp.states), bool)
    mask[0] = mdp.initial > 0
    for h in range(mdp.horizon - 1):
        rows = np.flatnonzero(mask[h, :, None] & allowed[h])
        mask[h + 1] = (mdp.features.matrix(h)[rows].sum(axis=0) @ mdp.mu_at(h) > 1e-9) & ~mdp.terminal
    return mask


def constraints(mdp, policy, allowed, margin, epsilon, *, radius=None, unit_range=False, step=None):
    """Values on the support are the target's own, and each reachable state off it has a variable."""
    chosen = policy[..., None] == np.arange(mdp.actions)
    support, reachable = visited(mdp, chosen), visited(mdp, np.ones_like(chosen))
    result, fixed, free = [], np.zeros(mdp.states), None
    for h in reversed(range(mdp.horizon)):
        phi, mu, theta = mdp.features.matrix(h), mdp.mu_at(h), cp.Variable(mdp.dim)
        on, off = support[h, :, None], np.flatnonzero(reachable[h] & ~support[h])
        weights = theta + mu @ fixed
        if free is not None:
            # Naming the sum keeps CVXPY from multiplying φ into μ, which would make it far slower.
            total, weights = weights + mu[:, free[0]] @ free[1], cp.Variable(mdp.dim)
            result.append(weights == total)
        fixed = phi[np.flatnonzero(chosen[h])] @ (mdp.theta[h] + mu @ fixed) * support[h]
        free = (off, cp.Variable(len(off))) if len(off) else None
        for mask, gap in ((on & ~allowed[h], epsilon), (on & allowed[h] & ~chosen[h], 0)):
            if len(rows := np.flatnonzero(mask)):
                result.append(phi[rows] @ weights + gap <= fixed[rows // mdp.actions])
        if free is not None and margin == "paper":
            result.append(free[1] == phi[off * mdp.actions + policy[h, off]] @ weights)
        elif free is not None:
            result += [free[1] >= phi[off * mdp.actions + a] @ weights for a in range(mdp.actions)]
        if on.any():
            result.append(phi[np.flatnonzero(on & chosen[h])] @ (theta - mdp.theta[h]) == 0)
        if radius is not None:
            result.append(cp.norm(theta) <= radius)
        live = phi[np.flatnonzero(np.repeat(reachable[h], mdp.actions))]
        if unit_range and live.shape[0]:
            result += [live @ theta >= 0, live @ theta <= 1]
        if step is not None and live.shape[0]:
            result += [live @ (theta - mdp.theta[h]) <= step, live @ (theta - mdp.theta[h]) >= -step]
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
