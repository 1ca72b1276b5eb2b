"""The few rewards whose protection raises the worst-case return most."""

from typing import NamedTuple

from attackers.programs.harm.bound import least_return
from attackers.programs.harm.descent import WORK, rounds_within
from attackers.programs.harm.tables import pair_visits
from attackers.programs.harm.worst import most_harmful
from attackers.programs.protection.pairs import largest, leverage, protecting
from envs.finite import planning
from envs.finite.model import LinearMDP

SHORTLIST = 6
QUICK = WORK / 10
"""The work of the search that compares the shortlist. The whole set then gets a full one."""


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
        attacks = {
            pair: most_harmful(protecting(mdp, [pair]), step_budget, work=QUICK, start=attack.change)
            for pair in shortlist
        }
        pair, attack = max(attacks.items(), key=lambda each: each[1].clean_return)
        mdp = protecting(mdp, [pair])
        guards.append(HarmGuard(*pair, attack.clean_return, least_return(mdp, step_budget)))
    # An attack works with fewer pairs protected too, and a bound holds with more.
    thorough = most_harmful(mdp, step_budget, start=attack.change).clean_return
    return [
        guard._replace(
            clean_return=min(thorough, *(later.clean_return for later in guards[n:])),
            bound=max(earlier.bound for earlier in guards[: n + 1]),
        )
        for n, guard in enumerate(guards)
    ]
