"""The policies of a target set (the paper's Remark 4.3) that differ in a way that can matter."""

from itertools import product
from math import prod

import numpy as np

from attackers.programs.threat import Margin
from envs.errors import InputError
from envs.finite.model import LinearMDP
from envs.finite.planning import Actions, reachable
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
    policies = [target.actions]
    for h in np.flatnonzero(open_.any(axis=1)):
        grown: list[Actions] = []
        for policy in policies:
            states = np.flatnonzero(open_[h])
            if margin == "optimal":
                states = states[reachable(mdp, policy[..., None] == np.arange(mdp.actions))[h, states]]
            choices = [np.flatnonzero(target.allowed[h, s]) for s in states]
            if len(grown) + prod(map(len, choices)) > MAX_POLICIES:
                raise InputError(
                    f"the target set holds more than {MAX_POLICIES:,} policies, which is the limit, "
                    "since each needs a program of its own. Allow fewer actions"
                )
            grown.append(policy)
            for choice in product(*choices):
                if (policy[h, states] != choice).any():
                    grown.append(policy.copy())
                    grown[-1][h, states] = choice
        policies = grown
    return policies
