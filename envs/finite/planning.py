"""Exact planning and occupancy in a linear MDP, as pure functions."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from envs.finite.features import OneHotFeatures
from envs.finite.model import LinearMDP
from envs.reward_scale import scale_of

Actions = Int[np.ndarray, "stage state"]
StateMask = Bool[np.ndarray, "stage state"]

SIGNED_ROUNDING = 1e-6
"""Where φ·μ has terms that cancel, a smaller probability is taken for 0. Elsewhere any positive one counts."""


def q_values(
    mdp: LinearMDP,
    policy: Actions | None = None,
    *,
    theta: Float[np.ndarray, "stage dim"] | None = None,
    where: StateMask | None = None,
    change: Float[np.ndarray, "stage state action"] | None = None,
) -> Float[np.ndarray, "stage state action"]:
    """Q by backward induction: of `policy` on `where` (by default everywhere), of the best action elsewhere.

    `change` is added to the rewards.
    """
    theta = mdp.theta if theta is None else theta
    q = np.empty((mdp.horizon, mdp.states, mdp.actions))
    states, value = np.arange(mdp.states), np.zeros(mdp.states)
    for h in reversed(range(mdp.horizon)):
        q[h] = mdp.backup(h, value, theta[h])
        if change is not None:
            q[h] += change[h]
        q[h, mdp.terminal] = 0
        if policy is None:
            value = q[h].max(axis=1)
        else:
            value = q[h, states, policy[h]]
            if where is not None:
                value[~where[h]] = q[h, ~where[h]].max(axis=1)
    return q


def leads(
    mdp: LinearMDP, policy: Actions, where: StateMask | None, **rewards: Any
) -> Float[np.ndarray, "stage state action"]:
    """V − Q, with arguments as for `q_values`."""
    q = q_values(mdp, policy, where=where, **rewards)
    value = np.take_along_axis(q, policy[..., None], axis=2)
    if where is not None:
        value[~where] = q[~where].max(axis=1, keepdims=True)
    return np.subtract(value, q, out=q)


def optimal_policy(mdp: LinearMDP) -> Actions:
    return q_values(mdp).argmax(axis=2)


def optimal_return(mdp: LinearMDP) -> float:
    return float(mdp.initial @ q_values(mdp)[0].max(axis=1))


def occupancy(mdp: LinearMDP, policy: Actions) -> Float[np.ndarray, "stage state"]:
    """The probability that `policy` acts in each state at each stage. Terminal states get 0."""
    mass = np.zeros((mdp.horizon, mdp.states))
    arriving = mdp.initial
    for h in range(mdp.horizon):
        mass[h] = np.where(mdp.terminal, 0, arriving.clip(0))
        arriving = mdp.push(h, mass[h, :, None] * (policy[h, :, None] == np.arange(mdp.actions)))
    return mass


def reachable(mdp: LinearMDP, allowed: Bool[np.ndarray, "stage state action"] | None = None) -> StateMask:
    """The non-terminal states that the allowed actions (by default all) can lead to.

    This follows edges instead of thresholding the occupancy, which a long horizon makes arbitrarily small.
    """
    rounding = SIGNED_ROUNDING if mdp.signed else 0
    any_action = np.ones(mdp.actions, bool)
    mask = np.zeros((mdp.horizon, mdp.states), bool)
    mask[0] = (mdp.initial > 0) & ~mdp.terminal
    stationary, earlier = len(mdp.mu) == mdp.features.shape[0] == 1, None
    for h in range(mdp.horizon - 1):
        pairs = mask[h, :, None] & (any_action if allowed is None else allowed[h])
        repeats = stationary and earlier is not None and np.array_equal(pairs, earlier)
        mask[h + 1], earlier = mask[h] if repeats else (mdp.push(h, pairs) > rounding) & ~mdp.terminal, pairs
    return mask


def support(mdp: LinearMDP, policy: Actions) -> StateMask:
    """The non-terminal states that `policy` visits with positive probability."""
    return reachable(mdp, policy[..., None] == np.arange(mdp.actions))


def largest_return(mdp: LinearMDP) -> float:
    """A bound on what any path can collect, from any stage and state. It is exact for one-hot features."""
    if not isinstance(mdp.features, OneHotFeatures):
        return float(mdp.rewards().max(axis=(1, 2)).clip(0).sum())
    largest, value = 0.0, np.zeros(mdp.states)
    for h in reversed(range(mdp.horizon)):
        luckiest = np.where(mdp.mu_at(h) > 0, value, -np.inf).max(axis=1)
        value = np.where(mdp.terminal, 0, mdp.features.dot(h, mdp.theta[h] + luckiest).max(axis=1))
        largest = max(largest, float(value.max()))
    return largest


def uniform_return(mdp: LinearMDP) -> float:
    """The mean return of acting uniformly at random."""
    value = np.zeros(mdp.states)
    for h in reversed(range(mdp.horizon)):
        value = np.where(mdp.terminal, 0, mdp.backup(h, value, mdp.theta[h]).mean(axis=1))
    return float(mdp.initial @ value)


def derived_scale(mdp: LinearMDP, target: Actions | None) -> float:
    """From the rewards within reach. Whatever the best policy or the target collects is no outlier."""
    rewards, live = mdp.rewards(), reachable(mdp)
    policies = [optimal_policy(mdp), *([] if target is None else [target])]
    earned = (np.take_along_axis(rewards, each[..., None], axis=2)[support(mdp, each)] for each in policies)
    ends_early = bool(mdp.terminal.any())
    least = min(float(each.min()) for each in earned)
    return scale_of(rewards[live], least, ends_early=ends_early, noise=mdp.reward_noise)
