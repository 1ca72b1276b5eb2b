"""The worst case by listing every policy, with a plain linear program for each."""

from itertools import product

import numpy as np
from scipy.optimize import linprog

from envs.finite import planning
from envs.finite.instances import from_arrays
from tests.attackers.programs import instances
from tests.attackers.programs.plain_thresholds import masks


def listable(rng, discount=None, *, restricted=False):
    """A model with at most a few thousand policies."""
    states, actions, horizon = [(3, 2, 4), (3, 3, 3), (4, 2, 3)][rng.integers(3)]
    if discount is not None:
        states += 2
    kind = instances.dense if rng.random() < 0.3 else instances.tabular
    content = kind(
        rng, states, actions, *[4] * (kind is instances.dense), horizon - (kind is instances.dense)
    )
    if discount is not None:
        content = instances.without_horizon(content, discount)
    if restricted:
        content = instances.restricted(rng, content, protected=0.2, unavailable=0.2)
    return from_arrays(content).model


def policies_by_return(mdp):
    """Every policy that differs where it goes, from the worst."""
    live, found = planning.reachable(mdp), {}
    available = masks(mdp)[0].reshape(*live.shape, -1)
    for choice in product(*map(np.flatnonzero, available[live])):
        policy = available.argmax(axis=2)
        policy[live] = choice
        found.setdefault(np.where(planning.support(mdp, policy), policy, -1).tobytes(), policy)
    return sorted(
        ((planning.mean_return(mdp, policy), policy) for policy in found.values()), key=lambda x: x[0]
    )


def can_force(mdp, policy, budget, lead):
    """Whether there are values W, and a gain, whose changes W − r − P·W′ fit the budget and give `policy` its lead."""
    stages, states, pairs = mdp.stages, mdp.states, mdp.states * mdp.actions
    needed = np.kron(np.eye(stages * states), np.ones((mdp.actions, 1)))
    for h in range(stages if mdp.discount else stages - 1):
        later = (h + 1) % stages * states
        onward = mdp.features.matrix(h) @ mdp.mu_at(h) * ~mdp.terminal
        needed[h * pairs : (h + 1) * pairs, later : later + states] -= (mdp.discount or 1) * onward
    needed = np.column_stack([needed, np.full(len(needed), mdp.discount == 1)])
    (available, protected), reward = (mask.ravel() for mask in masks(mdp)), mdp.rewards().ravel()
    visited, live = (
        mask.repeat(mdp.actions) for mask in (planning.support(mdp, policy), planning.reachable(mdp))
    )
    own, reach = visited & planning.chosen(mdp, policy).ravel(), budget * ~protected
    rows, least = live & available, reward - reach + lead * (visited & ~own)
    limits = np.vstack([-needed[rows], needed[own]]), np.append(-least[rows], (reward + reach)[own])
    return linprog(np.zeros(needed.shape[1]), *limits, bounds=(None, None)).status == 0


def true_worst(mdp, budget, lead, policies=None):
    """Its clean return. None if no policy can have that lead."""
    listed = policies or policies_by_return(mdp)
    return next((value for value, policy in listed if can_force(mdp, policy, budget, lead)), None)
