"""A proved floor under the clean return of the best response, whatever the fixed changes within a budget.

Under attack the best response earns at least what any other policy does. With occupancies d and d′ and budget B,
that is ⟨d − d′, r⟩ + B‖d − d′‖₁ ≥ 0. Each bound here relaxes the norm to something linear in d, which leaves a
constrained MDP. Any Lagrange multiplier then gives a bound, by planning.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from jaxtyping import Float
from scipy import optimize

from attackers.programs.harm.tables import changeable, links, pair_visits
from attackers.programs.solvers.program import PairTable
from envs.finite import planning
from envs.finite.features import DenseFeatures
from envs.finite.instances import MAX_DENSE
from envs.finite.model import LinearMDP

StateTable = Float[np.ndarray, "stage state"]

MULTIPLIERS = 16
"""How many are tried for each bound."""
SWEEPS = 50
ROUNDING = 1e-9


def least_return(mdp: LinearMDP, step_budget: float, share: float | None = None) -> float:
    """With a `share`, only that share of the steps is altered once the learner has settled on its policy.

    The policies that it then avoids take up none of the share, so it limits only how far its own rewards are raised.
    """
    if step_budget == 0 or share == 0:
        return planning.optimal_return(mdp)
    if step_budget == np.inf:
        return _least(mdp, 1.0, np.zeros((1, 1, 1)))[0]
    reach = step_budget * changeable(mdp)
    lowered = planning.q_values(mdp, change=-reach)
    other = pair_visits(mdp, lowered.argmax(axis=2))
    secured = float(np.vdot(other, mdp.rewards() - reach))
    bounds = []
    if mdp.discount != 1:
        values = lowered.max(axis=2)
        slack = ROUNDING * (np.abs(values).max() + step_budget)
        mdp = replace(mdp, available=planning.q_values(mdp, change=reach) >= values[..., None] - slack)
        bounds.append(_by_state(mdp, reach, values))
    # For d from 0 to u, |d − d′| lies below its chord, d′ + d(1 − 2d′/u).
    slopes = [reach * (1 - 2 * other / _most_visits(mdp).clip(1e-300)[..., None]).clip(-1)]
    if share is not None:
        slopes.append(np.full(reach.shape, share * step_budget))
    bounds += [
        _best(lambda x, slope=slope: _least(mdp, 1 - x, -x * slope)[0] + x * secured) for slope in slopes
    ]
    return max(bounds) - ROUNDING * (abs(secured) + mdp.reward_scale)


def _least(mdp: LinearMDP, weight: float, extra: PairTable) -> tuple[float, StateTable]:
    """The least return of any policy under these rewards, from the start and from each state."""
    extra = np.broadcast_to(extra, (mdp.stages, mdp.states, mdp.actions))
    q = planning.q_values(mdp, theta=-weight * mdp.theta, change=-extra)
    values = -q.max(axis=2)
    if mdp.discount != 1:
        return float(mdp.initial @ values[0]), values
    return float(np.vdot(pair_visits(mdp, q.argmax(axis=2)), weight * mdp.rewards() + extra)), values


def _best(bound: Callable[..., float]) -> float:
    """The largest value found of a concave function of a multiplier from 0 up."""
    found = optimize.minimize_scalar(
        lambda x: -bound(x / (1 - x)), bounds=(0, 0.999), options={"maxiter": MULTIPLIERS, "xatol": 1e-4}
    )
    return max(-float(found.fun), bound(0.0))


def _by_state(mdp: LinearMDP, reach: PairTable, secured: StateTable) -> float:
    """The best response is the best from every state, so each has a multiplier of its own."""
    floors = np.full((mdp.stages + 1, mdp.states), -np.inf)
    floors[-1] = 0

    def bound(multiplier: float) -> float:
        values = _least(mdp, 1 - multiplier, -multiplier * reach)[1] + multiplier * secured
        np.maximum(floors[:-1], values, out=floors[:-1])
        return float(mdp.initial @ values[0])

    _best(bound)
    assert mdp.available is not None
    for h, onward in reversed(links(mdp, SWEEPS)):
        q = mdp.backup(h, floors[onward], mdp.theta[h])
        floors[h] = (
            np.maximum(floors[h], q.min(axis=1, where=mdp.available[h], initial=np.inf)) * ~mdp.terminal
        )
    return float(mdp.initial @ floors[0])


def _most_visits(mdp: LinearMDP) -> StateTable:
    """No policy's occupancy is larger."""
    if mdp.discount is not None:
        return np.full((1, mdp.states), 1.0 if mdp.discount == 1 else 1 / (1 - mdp.discount))
    kinds = max(len(mdp.mu), mdp.features.shape[0])
    likeliest = [_likeliest(mdp, stage) for stage in range(kinds)]
    return np.vstack([mdp.initial, *(likeliest[h % kinds] for h in range(mdp.horizon - 1))])


def _likeliest(mdp: LinearMDP, stage: int) -> Float[np.ndarray, "state"]:
    """A bound on the probability with which any pair leads to each state."""
    if isinstance(mdp.features, DenseFeatures) and mdp.states**2 * mdp.actions > MAX_DENSE:
        return np.ones(mdp.states)
    return mdp.transitions(stage).max(axis=0).toarray() + mdp.rounding
