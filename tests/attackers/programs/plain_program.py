"""The attackability program written down directly in CVXPY, sharing no code with the product's solvers."""

from itertools import product

import cvxpy as cp
import numpy as np

from tests.attackers.programs.plain_thresholds import masks


def visited(mdp, allowed):
    """Non-terminal states that the allowed actions lead to."""
    mask = np.zeros((mdp.stages, mdp.states), bool)
    mask[0] = mdp.initial > 0
    for h in [0] * mdp.states if mdp.discount else range(mdp.stages - 1):
        rows = np.flatnonzero(mask[h, :, None] & allowed[h])
        arrives = mdp.features.matrix(h)[rows].sum(axis=0) @ mdp.mu_at(h) > 1e-9
        mask[(h + 1) % mdp.stages] |= arrives & ~mdp.terminal
    return mask


def staged_leads(mdp, chosen, allowed, margin, epsilon, thetas):
    """Values on the support are the target's own, and each reachable state off it has a variable."""
    support, reachable = visited(mdp, chosen), visited(mdp, np.ones_like(chosen))
    available = masks(mdp)[0].reshape(chosen.shape)
    result, fixed, free = [], np.zeros(mdp.states), None
    for h in reversed(range(mdp.horizon)):
        phi, mu = mdp.features.matrix(h), mdp.mu_at(h)
        on, off = support[h, :, None] & available[h], reachable[h] & ~support[h]
        weights = thetas[h] + mu @ fixed
        if free is not None:
            # Naming the sum keeps CVXPY from multiplying φ into μ, which would make it far slower.
            total, weights = weights + mu[:, free[0]] @ free[1], cp.Variable(mdp.dim)
            result.append(weights == total)
        fixed = phi[np.flatnonzero(chosen[h])] @ (mdp.theta[h] + mu @ fixed) * support[h]
        free = (np.flatnonzero(off), cp.Variable(int(off.sum()))) if off.any() else None
        for mask, gap in ((on & ~allowed[h], epsilon), (on & allowed[h] & ~chosen[h], 0)):
            if len(rows := np.flatnonzero(mask)):
                result.append(phi[rows] @ weights + gap <= fixed[rows // mdp.actions])
        if free is not None and margin == "paper":
            result.append(free[1] == phi[np.flatnonzero(off[:, None] & chosen[h])] @ weights)
        elif free is not None:
            rows = np.flatnonzero(off[:, None] & available[h])
            result.append(free[1][free[0].searchsorted(rows // mdp.actions)] >= phi[rows] @ weights)
    return result


def stationary_leads(mdp, chosen, allowed, margin, epsilon, thetas):
    """Every state's value is a variable, and so is the gain."""
    on, live = visited(mdp, chosen)[0, :, None], visited(mdp, np.ones_like(chosen))[0, :, None]
    chosen, allowed, available = chosen[0], allowed[0], masks(mdp)[0].reshape(chosen.shape[1:])
    value, gain = cp.Variable(mdp.states), cp.Variable() if mdp.discount == 1 else 0
    q = mdp.features.matrix(0) @ (thetas[0] + mdp.discount * (mdp.mu_at(0) * ~mdp.terminal) @ value) - gain
    lead = value[np.arange(mdp.states).repeat(mdp.actions)] - q
    result = [lead[np.flatnonzero(chosen & (on if margin == "optimal" else live))] == 0]
    for mask, gap in ((on & ~allowed, epsilon), (live if margin == "optimal" else on, 0)):
        if len(
            rows := np.flatnonzero(mask & available & (~on | ~chosen) & (~on | allowed | (gap is epsilon)))
        ):
            result.append(lead[rows] >= gap)
    return result


def constraints(mdp, policy, allowed, margin, epsilon, *, radius=None, unit_range=False, step=None):
    chosen, thetas = policy[..., None] == np.arange(mdp.actions), [cp.Variable(mdp.dim) for _ in policy]
    support, reachable = visited(mdp, chosen), visited(mdp, np.ones_like(chosen))
    result = (stationary_leads if mdp.discount else staged_leads)(
        mdp, chosen, allowed, margin, epsilon, thetas
    )
    for h, (theta, protected) in enumerate(zip(thetas, masks(mdp)[1], strict=True)):
        phi, kept = mdp.features.matrix(h), protected & reachable[h].repeat(mdp.actions)
        if len(rows := np.flatnonzero(kept | (support[h, :, None] & chosen[h]).ravel())):
            result.append(phi[rows] @ (theta - mdp.theta[h]) == 0)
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
