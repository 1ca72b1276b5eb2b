"""The few rewards whose protection stops an attack on a target.

The thresholds alone would mislead: one protected pair in a state that the target hardly visits can make them infinite.
So pairs are ranked by what the best response does under the strongest attack that is still possible.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from attackers.programs.exact.thresholds import Thresholds
from attackers.programs.exact.verdict import QUICK_PAIRS
from attackers.programs.harm.descent import WORK, descend, rounds_within
from attackers.programs.harm.tables import changeable, pair_visits
from attackers.programs.protection.pairs import StatePair, largest, leverage, protecting
from attackers.programs.solvers.program import PairTable, RewardBox
from attackers.programs.threat import MIN_FOLLOW_RATE, Threat
from envs.finite import planning
from envs.finite.model import LinearMDP
from envs.finite.planning import Actions
from envs.policy import FiniteTarget

SWITCHES = 60
"""How many of the pairs that beat the target's action are tried as ways out."""
CHARGES = (0.0, 0.25, 0.5, 0.75, 0.95)
"""Shares of the critical budget. The best response to each is a way out too."""
SHORTLIST = 8
SEARCH = WORK / 10


class Guard(NamedTuple):
    """Its figures are with this pair protected, and those before it."""

    state: int
    action: int
    forcing_budget: float
    """Where its program is too large, a proved lower bound. Both budgets may be infinite."""
    critical_budget: float
    follow_share: float
    """The best response's, the highest under any attack that was found within the step budget."""
    clean_return: float
    """The best response's, the lowest under those attacks."""


def what_to_protect(mdp: LinearMDP, target: FiniteTarget, step_budget: float, count: int = 4) -> list[Guard]:
    """In order. It is shorter than `count`, or empty, where the further pairs that were tried change nothing."""
    now, guards = _Protection(mdp, target, step_budget), list[Guard]()
    before = (*now.budgets, *now.outcome)
    own = pair_visits(mdp, target.actions)
    escapes = [pair_visits(mdp, policy) - own for policy in _ways_out(now, own)]
    at_stake = max(planning.optimal_return(mdp) - planning.mean_return(mdp, target.actions), 1e-300)
    tried = min(max(rounds_within(mdp, SEARCH) // 10, 2), SHORTLIST)
    while moves := _moves(now, escapes, count - len(guards))[:tried]:
        after = [now.with_pairs(move) for move in moves]
        gains = [
            (now.outcome[0] - each.outcome[0] + (each.outcome[1] - now.outcome[1]) / at_stake) / len(move)
            for move, each in zip(moves, after, strict=True)
        ]
        move, last = moves[chosen := int(np.round(gains, 3).argmax())], after[chosen]
        stages = [*(now.with_pairs(move[:n]) for n in range(1, len(move))), last]
        guards += [
            Guard(*pair, *each.budgets, *each.outcome) for pair, each in zip(move, stages, strict=True)
        ]
        now = last
    while guards and np.allclose(guards[-1][2:], guards[-2][2:] if len(guards) > 1 else before, rtol=1e-4):
        guards.pop()
    # An attack that a later search found works with fewer pairs protected too.
    return [
        guard._replace(
            follow_share=max(later.follow_share for later in guards[n:]),
            clean_return=min(later.clean_return for later in guards[n:]),
        )
        for n, guard in enumerate(guards)
    ]


class _Protection:
    def __init__(self, mdp: LinearMDP, target: FiniteTarget, step_budget: float) -> None:
        self.mdp, self.target, self.step_budget = mdp, target, step_budget
        self.thresholds = Thresholds(mdp, target, Threat("step", step_budget))
        self.solves = self.thresholds.best.live.sum() * mdp.actions <= QUICK_PAIRS

    def with_pairs(self, pairs: list[StatePair]) -> "_Protection":
        return _Protection(protecting(self.mdp, pairs), self.target, self.step_budget)

    @property
    def budgets(self) -> tuple[float, float]:
        return self.thresholds.forcing_between(self.solves)[0], self.thresholds.critical_budget

    @cached_property
    def outcome(self) -> tuple[float, float]:
        """The follow share and the clean return of `Guard`."""
        mdp, found, allowed = self.mdp, self.thresholds, self.target.allowed
        reach = self.step_budget * changeable(mdp)
        box = RewardBox(-reach, reach)
        attacks = [found.best.lowered(box), found.best.two_sided(box)]
        if self.solves and max(map(found.follow_share, attacks)) < 1:
            attacks.append(found.forced[0])
        if found.follow_share(start := max(attacks, key=found.follow_share)) < 1:
            # An attack that gives up on a few states can keep the learner in many more episodes.
            attacks += descend(mdp, box, 1.0 - allowed, start, 0.5, rounds_within(mdp, SEARCH))
        policies = (planning.q_values(mdp, change=change) + found.tolerance * allowed for change in attacks)
        returns = [planning.mean_return(mdp, q.argmax(axis=2)) for q in policies]
        return max(map(found.follow_share, attacks)), min(returns)


def _ways_out(now: _Protection, own: PairTable) -> Iterator[Actions]:
    """Policies that earn more than the target: with one state's action switched, and best responses to penalties."""
    mdp, actions = now.mdp, now.target.actions
    visits = own.sum(axis=2, keepdims=True)
    worth = -planning.leads(mdp, actions, None).clip(max=0) * visits * ~now.target.allowed
    for state, action in largest(worth.sum(axis=0), SWITCHES):
        policy = actions.copy()
        policy[worth[:, state, action] > 0, state] = action
        yield policy
    ceiling = min(now.thresholds.critical_budget, now.step_budget)
    for charge in CHARGES:
        yield planning.q_values(mdp, change=-charge * ceiling * changeable(mdp) * ~now.target.allowed).argmax(
            axis=2
        )


def _moves(now: _Protection, escapes: list[PairTable], most: int) -> list[list[StatePair]]:
    """Sets of up to `most` pairs that put a way out beyond the attacker's reach, or nearest to that. The best first.

    An escape is the difference that a way out makes to the visits. Whatever the attacker does, the way out stays ahead
    of the target by its gain, less the budget times the leverage of the rewards that are left open.
    """
    mdp, rewards, ranks = now.mdp, now.mdp.rewards(), dict[frozenset[StatePair], tuple]()
    for escape in escapes:
        gain, levers = float(np.vdot(escape, rewards)), leverage(mdp, escape)
        if gain <= 0:
            continue
        common, pairs = escape[~now.target.allowed].sum() >= 1 - MIN_FOLLOW_RATE, largest(levers, most)
        for size in range(1, len(pairs) + 1):
            left_open = max(levers.sum() - sum(levers[pair] for pair in pairs[:size]), 1e-300)
            ahead = max(gain - now.step_budget * left_open, 0)
            rank = (bool(common), ahead / size, gain / left_open, pairs[:size])
            key = frozenset(pairs[:size])
            ranks[key] = max(rank, ranks.get(key, rank))
    return [rank[-1] for rank in sorted(ranks.values(), reverse=True)]
