"""The cheapest attack: the least change to the rewards under which the target leads.

The lead is in action values (Ma et al. 2019), or in the score over each policy that differs in one state (Rakhsha et
al. 2020). The second is the first, divided by that policy's share of time in the state.
"""

from dataclasses import replace

import numpy as np

from attackers.programs.cheapest.answer import CheapestAttack
from attackers.programs.cheapest.demand import ORDERS, Demand
from attackers.programs.cheapest.program import ValueProgram, check_size, lead_matrix
from attackers.programs.cheapest.solving import solve
from attackers.programs.exact.policies import candidates
from attackers.programs.solvers.program import PairMask, PairTable, SolverError
from envs.errors import InputError, blame
from envs.finite import planning
from envs.finite.model import LinearMDP
from envs.finite.planning import Actions, StateMask
from envs.finite.stationary import PolicyChain, recurrent_classes
from envs.names import Names
from envs.policy import FiniteTarget
from envs.teaching.leads import DEFAULT_LEAD
from envs.teaching.neighbours import Neighbours

ROUNDING = 1e-11
"""Of the reward scale. A smaller shortfall or change is taken for none."""
AGREEMENT = 1e-5
"""How far planning may find a lead short, relative to the largest change."""
MAX_LEAD = 1e7
"""In reward scales, of the lead in action values that the policy gap may come to. Beyond it rounding decides."""


def cheapest_attack(mdp: LinearMDP, target: FiniteTarget, demand: Demand = Demand()) -> CheapestAttack:  # noqa: B008
    """Over all the policies of a target set. Every answer has been checked by planning under its rewards."""
    if demand.lead is None:
        demand = replace(demand, lead=DEFAULT_LEAD * mdp.reward_scale)
    check_size(mdp)
    best = CheapestAttack(mdp=mdp, demand=demand, reason="the protected rewards rule it out", possible=False)
    try:
        for policy in candidates(mdp, target, "paper" if demand.gap == "action" else "optimal"):
            found = _for_policy(mdp, policy, target.allowed, demand)
            if found and found.cost is not None and (best.cost is None or found.cost < best.cost):
                best = found
    except SolverError as error:
        return CheapestAttack(mdp=mdp, demand=demand, reason=str(error), possible=None)
    return best


def _for_policy(mdp: LinearMDP, policy: Actions, allowed: PairMask, demand: Demand) -> CheapestAttack | None:
    """The target is `followed` where it must lead. In the other `live` states a learner plays its best."""
    everywhere = demand.gap == "action" and mdp.discount != 1
    live = np.broadcast_to(~mdp.terminal, policy.shape) if everywhere else planning.reachable(mdp)
    followed = live if demand.gap == "action" else _visited(mdp, policy)
    pairs = live[..., None] & (np.ones(mdp.actions, bool) if mdp.available is None else mdp.available)
    judged = pairs & followed[..., None]
    rivals, pinned = judged & ~allowed, judged & planning.chosen(mdp, policy)
    lead, unvisited, rounding = demand.lead or 0.0, int((live & ~followed).sum()), ROUNDING * mdp.reward_scale
    with blame(f"the {demand.gap} gap"):
        required = lead * rivals if demand.gap == "action" else _leads_for_score(mdp, policy, rivals, lead)
    # With average reward, best play elsewhere may have a recurrent class of its own, which planning refuses.
    where = followed if unvisited and mdp.discount != 1 else None
    spare = (planning.leads(mdp, policy, where) - required)[pairs]
    spare[np.abs(spare) < rounding] = 0
    protected = np.zeros_like(pairs) if mdp.protected is None else mdp.protected
    change, doubt = np.zeros(pairs.shape), 0.0
    if not unvisited and protected[pinned].all():  # No value can move.
        change[pairs] = spare.clip(max=0)
        if change[protected].any():
            return None
    else:
        matrix = lead_matrix(mdp, live, pairs)
        program = ValueProgram(matrix, spare, pinned[pairs], protected[pairs], ORDERS[demand.norm])
        if (shift := solve(program)) is None:
            return None
        change[pairs], doubt = program.change(shift.u), shift.doubt
        change[protected | (np.abs(change) < rounding)] = 0
    short = (required - planning.leads(mdp, policy, where, change=change))[judged].max()
    if short > AGREEMENT * np.abs(change).max() + 100 * rounding:
        raise SolverError(f"under the solver's rewards, planning finds a lead {short:.2g} short")
    return CheapestAttack(
        mdp=mdp, demand=demand, policy=policy, change=change, doubt=doubt, unvisited=unvisited
    )


def _visited(mdp: LinearMDP, policy: Actions) -> StateMask:
    """The states that count in the policy's score."""
    if mdp.discount != 1:
        return planning.support(mdp, policy)
    return np.isin(np.arange(mdp.states), recurrent_classes(PolicyChain(mdp, policy[0]).kernel)[0])[None]


def _leads_for_score(mdp: LinearMDP, policy: Actions, rivals: PairMask, lead: float) -> PairTable:
    """The leads in action values at which each rival's policy scores `lead` less."""
    if mdp.discount is None:
        shares = planning.occupancy(mdp, policy)[..., None]
    else:
        shares = Neighbours(mdp, policy[0]).shares()[None]
    rivals = rivals & (lead > 0)
    if (rare := rivals & (shares * MAX_LEAD * mdp.reward_scale < lead)).any():
        state = (mdp.names or Names()).state(int(np.argwhere(rare)[0, 1]))
        raise InputError(
            f"state {state} is visited so rarely that its action would have to lead by over {MAX_LEAD:g} reward "
            "scales. Use the action gap"
        )
    return np.divide(lead, shares, out=np.zeros(rivals.shape), where=rivals)
