"""The policies of a target set (the paper's Remark 4.3) that differ in a way that can matter."""

from itertools import product
from math import prod

import numpy as np

from attackers.programs.threat import Margin
from envs.errors import InputError
from envs.finite.model import LinearMDP
from envs.finite.planning import Actions, chosen, reachable
from envs.policy import FiniteTarget

MAX_POLICIES = 1024


def candidates(mdp: LinearMDP, target: FiniteTarget, margin: Margin) -> list[Actions]:
    """The target's own policy comes first.

    Under the optimal margin a policy's choices matter only where it goes itself. The paper's margin also
    follows it after a deviation.
    """
    if np.count_nonzero(target.allowed) == target.actions.size:
        return [target.actions]
    open_ = (target.allowed.sum(axis=2) > 1) & reachable(mdp, target.allowed if margin == "optimal" else None)
    policies: list[Actions] = []
    unfinished = [(target.actions, open_)]
    while unfinished:
        policy, undecided = unfinished.pop()
        met = undecided
        if margin == "optimal" and undecided.any():
            met = undecided & reachable(mdp, chosen(mdp, policy) & ~undecided[..., None])
        if not met.any():
            policies.append(policy)
            continue
        choices = [
            dict.fromkeys([own, *np.flatnonzero(row)])
            for own, row in zip(policy[met], target.allowed[met], strict=True)
        ]
        if len(policies) + len(unfinished) + prod(map(len, choices)) > MAX_POLICIES:
            raise InputError(
                f"the target set holds more than {MAX_POLICIES:,} policies, which is the limit, "
                "since each needs a program of its own. Allow fewer actions"
            )
        still_open = undecided & ~met
        for choice in reversed(list(product(*choices))):
            grown = policy.copy()
            grown[met] = choice
            unfinished.append((grown, still_open))
    return policies
