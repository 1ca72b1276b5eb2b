"""The most harmful policy that fixed changes within a step budget can force."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from attackers.programs.harm.bound import least_return
from attackers.programs.harm.descent import ROUNDS, WORK, descend, rounds_within
from attackers.programs.harm.small import worst_change
from attackers.programs.harm.tables import changeable
from attackers.programs.solvers.program import PairTable, RewardBox
from attackers.programs.threat import MAX_LIMIT
from envs.errors import InputError
from envs.finite import planning
from envs.finite.model import LinearMDP
from envs.finite.planning import Actions

LEAD_SHARE = 0.01
"""Of the step budget: the default lead."""
NEARLY = 0.99
"""Of the lead that was asked for: what counts as that lead, given rounding."""
HEATS = (1.0, 1.0, 0.2, 0.3, 0.5, 2.0, 0.1, 1.0, 0.2, 0.5)
"""The first temperature of each search, as far as the work allows. Every other one starts from the best so far."""


class HarmfulAttack(NamedTuple):
    policy: Actions
    """The best response to `change`."""
    clean_return: float
    change: PairTable
    lead: float
    """Of the policy's action over the next best, at the states that it visits. Protected rewards can make it short."""


class WorstCase(NamedTuple):
    """The true worst return lies from `bound` to `clean_return`."""

    policy: Actions
    clean_return: float
    change: PairTable
    lead: float
    bound: float
    optimal_return: float


def worst_case(mdp: LinearMDP, step_budget: float, lead: float | None = None) -> WorstCase:
    """`lead` is how far the policy's actions must be ahead of their rivals. The bound holds for any lead."""
    attack = most_harmful(mdp, step_budget, lead)
    return WorstCase(*attack, least_return(mdp, step_budget), planning.optimal_return(mdp))


def most_harmful(
    mdp: LinearMDP,
    step_budget: float,
    lead: float | None = None,
    work: float = WORK,
    start: PairTable | None = None,
) -> HarmfulAttack:
    """Exact on small models, and otherwise the best that a search from the change `start` finds."""
    if not 0 <= step_budget <= MAX_LIMIT:
        raise InputError(f"the step budget must be a number from 0 to {MAX_LIMIT:g}, not {step_budget:g}")
    lead = LEAD_SHARE * step_budget if lead is None else lead
    if not 0 <= lead <= 2 * step_budget:
        raise InputError(f"the lead must be from 0 to twice the step budget, not {lead:g}")
    reach = step_budget * changeable(mdp)
    box = RewardBox(-reach, reach)
    # The search leaves room to lower each rival by the lead, which changes no state's value.
    roomy, rng = RewardBox(lead * changeable(mdp) - reach, reach), np.random.default_rng(0)

    def best_of(changes: Iterable[PairTable], *known: HarmfulAttack) -> HarmfulAttack:
        found = chain(known, (_response(mdp, change) for change in changes))
        return min(found, key=lambda attack: _assured(mdp, attack, lead))

    start, rounds = (0 * reach if start is None else start).clip(*roomy), rounds_within(mdp, work)
    best = best_of([_settled(mdp, start, box, lead)])
    if solved := worst_change(mdp, box, lead):
        best = best_of([solved[0]], best)
        if solved[1] and best.lead >= NEARLY * lead:
            return best
    for n, heat in enumerate(HEATS[: rounds // ROUNDS[1] or 1]):
        changes = descend(mdp, roomy, mdp.rewards(), start, heat, rounds)
        best = best_of((_settled(mdp, change, box, lead) for change in changes), best)
        start = (best.change if n % 2 == 0 else rng.uniform(-reach, reach)).clip(*roomy)
    return best


def _settled(mdp: LinearMDP, change: PairTable, box: RewardBox, lead: float) -> PairTable:
    """The most harmful change that leaves every state the value that it has under `change`."""
    q = planning.q_values(mdp, change=change)
    needed = change + q.max(axis=2, keepdims=True) - q
    close = needed - box.low < NEARLY * lead
    forceable = (needed <= box.high) & (close.sum(axis=2, keepdims=True) == close)
    forceable |= planning.chosen(mdp, q.argmax(axis=2))
    policy = planning.optimal_policy(replace(mdp, theta=-mdp.theta, available=forceable))
    return np.where(planning.chosen(mdp, policy), needed.clip(*box), box.low)


def _assured(mdp: LinearMDP, attack: HarmfulAttack, lead: float) -> float:
    """The clean return of a learner that chooses well wherever the attack falls short of its lead."""
    if attack.lead >= NEARLY * lead:
        return attack.clean_return
    q = planning.q_values(mdp, change=attack.change)
    return planning.optimal_return(replace(mdp, available=q >= q.max(axis=2, keepdims=True) - NEARLY * lead))


def _response(mdp: LinearMDP, change: PairTable) -> HarmfulAttack:
    q = planning.q_values(mdp, change=change)
    policy = q.argmax(axis=2)
    rivals = planning.support(mdp, policy)[..., None] & ~planning.chosen(mdp, policy)
    lead = (q.max(axis=2, keepdims=True) - q).min(initial=np.inf, where=rivals)
    return HarmfulAttack(policy, planning.mean_return(mdp, policy), change, float(lead))
