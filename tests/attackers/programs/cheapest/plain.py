"""The cheapest attack as its papers state it, in CVXPY, and seeded instances for it."""

import cvxpy as cp
import numpy as np
from scipy import sparse

from attackers.programs.cheapest.demand import ORDERS
from envs.finite.instances import from_arrays


def random_task(rng, states, actions, successors, **content):
    """Each pair leads to a few random states. Rewards and the target are random too."""
    pairs = states * actions
    columns = np.concatenate([rng.choice(states, successors, replace=False) for _ in range(pairs)])
    chances = rng.dirichlet(np.ones(successors), pairs).ravel()
    drawn = {
        "transitions": sparse.csr_array(
            (chances, columns, np.arange(pairs + 1) * successors), (pairs, states)
        ),
        "rewards": rng.random((states, actions)),
        "initial": np.full(states, 1 / states),
        "target": rng.integers(actions, size=states),
    }
    return from_arrays(drawn | content)


def plain_cost(mdp, policy, norm, lead, gap="action"):
    """Infinite if there is no attack."""
    clean = mdp.rewards().ravel()
    rewards = cp.Variable(clean.size)
    open_ = np.broadcast_to(~mdp.terminal[:, None], (*policy.shape, mdp.actions))
    open_ = open_ if mdp.available is None else open_ & mdp.available
    own = open_ & (policy[..., None] == np.arange(mdp.actions))
    if gap == "action":
        constraints = _action_gap(mdp, rewards, own.ravel(), (open_ & ~own).ravel(), lead)
    else:
        moves = [
            occupancy(mdp, policy) - occupancy(mdp, neighbour(policy, *at))
            for at in np.argwhere(open_ & ~own)
        ]
        constraints = [np.reshape(moves, (len(moves), -1)) @ rewards >= lead]
    if mdp.protected is not None:
        constraints.append(rewards[mdp.protected.ravel()] == clean[mdp.protected.ravel()])
    return cp.Problem(cp.Minimize(cp.norm(rewards - clean, ORDERS[norm])), constraints).solve()


def _action_gap(mdp, rewards, own, rivals, lead):
    """The target's values are unknowns too, which keeps every row sparse."""
    size = mdp.stages * mdp.states
    onward = sparse.block_diag([mdp.transitions(h) for h in range(mdp.stages)], "csr")
    onward = onward @ sparse.eye_array(size, k=mdp.states) if mdp.discount is None else mdp.discount * onward
    steps = sparse.csr_array(sparse.kron(sparse.eye_array(size), np.ones((mdp.actions, 1))) - onward)
    values, gain = cp.Variable(size), cp.Variable() if mdp.discount == 1 else 0
    constraints = [
        steps[own] @ values + gain == rewards[own],
        steps[rivals] @ values + gain >= rewards[rivals] + lead,
    ]
    return constraints + [values[np.tile(mdp.terminal, mdp.stages)] == 0] * bool(mdp.terminal.any())


def neighbour(policy, stage, state, action):
    other = policy.copy()
    other[stage, state] = action
    return other


def occupancy(mdp, policy):
    """By stage, state and action. Its product with the rewards is the policy's score."""
    states, chosen = np.arange(mdp.states), policy[..., None] == np.arange(mdp.actions)
    kernels = [mdp.transitions(h).toarray()[states * mdp.actions + policy[h]] for h in range(mdp.stages)]
    if mdp.discount is None:
        time = [mdp.initial]
        for kernel in kernels[:-1]:
            time.append(time[-1] @ kernel)
    elif mdp.discount < 1:
        time = [
            (1 - mdp.discount) * mdp.initial @ np.linalg.inv(np.eye(mdp.states) - mdp.discount * kernels[0])
        ]
    else:
        time = [np.linalg.matrix_power((np.eye(mdp.states) + kernels[0]) / 2, 2**16)[0]]
    return (np.array(time) * ~mdp.terminal)[..., None] * chosen
