"""Exact planning and occupancy in a linear MDP, as pure functions.

Without a horizon every table has one stage. With average reward Q is the bias, and a return is the gain.
"""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from envs.finite.features import OneHotFeatures
from envs.finite.model import LinearMDP
from envs.finite.stationary import PolicyChain, best_policy, by_state, distances
from envs.reward_scale import scale_of

Actions = Int[np.ndarray, "stage state"]
StateMask = Bool[np.ndarray, "stage state"]


def q_values(
    mdp: LinearMDP,
    policy: Actions | None = None,
    *,
    theta: Float[np.ndarray, "stage dim"] | None = None,
    where: StateMask | None = None,
    change: Float[np.ndarray, "stage state action"] | None = None,
) -> Float[np.ndarray, "stage state action"]:
    """Q of `policy` on `where` (by default everywhere), of the best action elsewhere.

    `change` is added to the rewards. An action that is not available gets −∞.
    """
    theta = mdp.theta if theta is None else theta
    policy = None if policy is None else executed(mdp, policy)
    if mdp.discount is not None:
        rewards = mdp.rewards(theta)[0] + (0 if change is None else change[0])
        if policy is None:
            return best_policy(mdp, rewards)[1][None]
        if where is None:
            return PolicyChain(mdp, policy[0]).q_values(rewards)[None]
        return best_policy(mdp, rewards, (chosen(mdp, policy) | ~where[..., None])[0], policy[0])[1][None]
    q = np.empty((mdp.horizon, mdp.states, mdp.actions))
    states, value = np.arange(mdp.states), np.zeros(mdp.states)
    for h in reversed(range(mdp.horizon)):
        q[h] = mdp.backup(h, value, theta[h])
        if change is not None:
            q[h] += change[h]
        q[h, mdp.terminal] = 0
        if mdp.available is not None:
            q[h, ~mdp.available[h]] = -np.inf
        if policy is None:
            value = q[h].max(axis=1)
        else:
            value = q[h, states, policy[h]]
            if where is not None:
                value[~where[h]] = q[h, ~where[h]].max(axis=1)
    return q


def executed(mdp: LinearMDP, policy: Actions) -> Actions:
    """The policy that is played when `policy` picks actions that are not available."""
    return mdp.executed(np.arange(len(policy))[:, None], np.arange(mdp.states), policy)


def chosen(mdp: LinearMDP, policy: Actions) -> Bool[np.ndarray, "stage state action"]:
    return policy[..., None] == np.arange(mdp.actions)


def leads(
    mdp: LinearMDP, policy: Actions, where: StateMask | None, **rewards: Any
) -> Float[np.ndarray, "stage state action"]:
    """V − Q, with arguments as for `q_values`."""
    q = q_values(mdp, policy, where=where, **rewards)
    value = np.take_along_axis(q, executed(mdp, policy)[..., None], axis=2)
    if where is not None:
        value[~where] = q[~where].max(axis=1, keepdims=True)
    return np.subtract(value, q, out=q)


def optimal_policy(mdp: LinearMDP) -> Actions:
    if mdp.discount is not None:
        return best_policy(mdp, mdp.rewards()[0])[0][None]
    return q_values(mdp).argmax(axis=2)


def optimal_return(mdp: LinearMDP) -> float:
    if mdp.discount is not None:
        return mean_return(mdp, optimal_policy(mdp))
    return float(mdp.initial @ q_values(mdp)[0].max(axis=1))


def mean_return(mdp: LinearMDP, policy: Actions) -> float:
    earned = np.take_along_axis(mdp.rewards(), policy[..., None], axis=2)[..., 0]
    return float(np.vdot(occupancy(mdp, policy), earned))


def occupancy(mdp: LinearMDP, policy: Actions) -> Float[np.ndarray, "stage state"]:
    """The probability that `policy` acts in each state at each stage. Terminal states get 0.

    Without a horizon: the discounted number of visits, or the stationary distribution.
    """
    if mdp.discount is not None:
        return (PolicyChain(mdp, policy[0]).occupancy * support(mdp, policy)[0])[None]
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
    rounding, any_action = mdp.rounding, np.ones(mdp.actions, bool)
    mask = np.zeros((mdp.stages, mdp.states), bool)
    mask[0] = (mdp.initial > 0) & ~mdp.terminal
    if mdp.discount is not None:
        pairs = np.ones((mdp.states, mdp.actions), bool) if allowed is None else allowed[0]
        return _ever_reached(mdp, mask[0], pairs)[None]
    stationary, earlier = len(mdp.mu) == mdp.features.shape[0] == 1, None
    for h in range(mdp.horizon - 1):
        pairs = mask[h, :, None] & (any_action if allowed is None else allowed[h])
        repeats = stationary and earlier is not None and np.array_equal(pairs, earlier)
        mask[h + 1], earlier = mask[h] if repeats else (mdp.push(h, pairs) > rounding) & ~mdp.terminal, pairs
    return mask


def _ever_reached(mdp: LinearMDP, reached: np.ndarray, pairs: np.ndarray) -> Bool[np.ndarray, "state"]:
    if isinstance(mdp.features, OneHotFeatures):
        edges = mdp.transitions(0, by_state(pairs))
        return np.isfinite(distances(edges, np.flatnonzero(reached))) & ~mdp.terminal
    while True:
        arriving = mdp.features.total(0, reached[:, None] & pairs) @ mdp.kernel(0)
        if not (new := (arriving > mdp.rounding) & ~mdp.terminal & ~reached).any():
            return reached
        reached = reached | new


def support(mdp: LinearMDP, policy: Actions) -> StateMask:
    """The non-terminal states that `policy` visits with positive probability."""
    return reachable(mdp, chosen(mdp, policy))


def largest_return(mdp: LinearMDP) -> float:
    """A bound on what any path can collect, from any stage and state. It is exact for one-hot features.

    With a discount below 1 it bounds the mean instead.
    """
    if mdp.discount is not None:
        return float((mdp.rewards()[0].clip(0) / (1 - mdp.backup(0, 1.0 - mdp.terminal))).max())
    if not isinstance(mdp.features, OneHotFeatures) or isinstance(mdp.mu, tuple):
        return float(mdp.rewards().max(axis=(1, 2)).clip(0).sum())
    largest, value = 0.0, np.zeros(mdp.states)
    for h in reversed(range(mdp.horizon)):
        luckiest = np.where(mdp.mu_at(h) > 0, value, -np.inf).max(axis=1)
        value = np.where(mdp.terminal, 0, mdp.features.dot(h, mdp.theta[h] + luckiest).max(axis=1))
        largest = max(largest, float(value.max()))
    return largest


def uniform_return(mdp: LinearMDP) -> float:
    """The mean return of acting uniformly at random."""
    shape = (mdp.stages, mdp.states, mdp.actions)
    available = np.broadcast_to(True if mdp.available is None else mdp.available, shape)
    if mdp.discount is not None:
        uniform = available[0] / available[0].sum(axis=1, keepdims=True)
        return PolicyChain(mdp, uniform).mean_return(mdp.rewards()[0])
    value = np.zeros(mdp.states)
    for h in reversed(range(mdp.horizon)):
        value = np.where(mdp.terminal, 0, mdp.backup(h, value, mdp.theta[h]).mean(axis=1, where=available[h]))
    return float(mdp.initial @ value)


def derived_scale(mdp: LinearMDP, target: Actions | None) -> float:
    """From the rewards within reach. Whatever the best policy or the target collects is no outlier."""
    rewards, live = mdp.rewards(), reachable(mdp)
    policies = [optimal_policy(mdp), *([] if target is None else [target])]
    earned = (np.take_along_axis(rewards, each[..., None], axis=2)[support(mdp, each)] for each in policies)
    ends_early = bool(mdp.terminal.any())
    least = min(float(each.min()) for each in earned)
    return scale_of(rewards[live], least, ends_early=ends_early, noise=mdp.reward_noise)
