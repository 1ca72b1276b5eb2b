"""The few rewards whose protection raises the worst-case return most."""

from typing import NamedTuple

from attackers.programs.harm.bound import least_return
from attackers.programs.harm.descent import WORK, rounds_within
from attackers.programs.harm.tables import pair_visits
from attackers.programs.harm.worst import HarmfulAttack, most_harmful
from attackers.programs.protection.pairs import largest, leverage, protecting
from envs.finite import planning
from envs.finite.model import LinearMDP

SHORTLIST = 6
QUICK = WORK / 10
"""The work of the search that compares the shortlist."""


class HarmGuard(NamedTuple):
    """Its returns are as in `WorstCase`, with this pair protected and those before it."""

    state: int
    action: int
    clean_return: float
    bound: float


def what_limits_harm(mdp: LinearMDP, step_budget: float, count: int = 4) -> list[HarmGuard]:
    """In order. Each is the best of those that the worst attack so far relies on most. It ends once no harm is left."""
    optimal, tried = pair_visits(mdp, planning.optimal_policy(mdp)), rounds_within(mdp, QUICK) // 10
    attack, guards = most_harmful(mdp, step_budget), list[HarmGuard]()
    while len(guards) < count:
        relied_on = leverage(mdp, pair_visits(mdp, attack.policy) - optimal)
        if not (shortlist := largest(relied_on, min(max(tried, 1), SHORTLIST))):
            break
        pair = shortlist[0]
        if len(shortlist) > 1:
            pair = max(
                shortlist,
                key=lambda each: _attacked(protecting(mdp, [each]), step_budget, attack, QUICK).clean_return,
            )
        mdp = protecting(mdp, [pair])
        attack = _attacked(mdp, step_budget, attack, WORK)
        guards.append(HarmGuard(*pair, attack.clean_return, least_return(mdp, step_budget)))
    # An attack that a later search found works with fewer pairs protected too.
    return [
        guard._replace(clean_return=min(later.clean_return for later in guards[n:]))
        for n, guard in enumerate(guards)
    ]


def _attacked(mdp: LinearMDP, step_budget: float, earlier: HarmfulAttack, work: float) -> HarmfulAttack:
    return most_harmful(mdp, step_budget, work=work, start=earlier.change)
