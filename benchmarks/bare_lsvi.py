"""The least that LSVI-UCB can do: a fixed reward table, with no attacker, ledger, regret or files."""

import numpy as np
from numba import njit


@njit(cache=True, fastmath=True, error_model="numpy")
def bare_lsvi(
    phi: np.ndarray, cumulative: np.ndarray, rewards: np.ndarray, uniform: np.ndarray, bonus: float
) -> np.ndarray:
    """`phi` is d × (S·A), and `cumulative` holds each pair's distribution function. Gives the last policy."""
    (horizon, states, actions), (dim, pairs) = rewards.shape, phi.shape
    inverse, variance = np.zeros((horizon, dim, dim)), np.empty((horizon, pairs))
    for h in range(horizon):
        inverse[h], variance[h] = np.eye(dim), (phi * phi).sum(axis=0)
    moment, arrivals = np.zeros((horizon, dim)), np.zeros((horizon, states, dim))
    policy, value = np.zeros((horizon, states), np.int64), np.zeros((horizon + 1, states))
    u, q = np.empty(dim), np.empty(pairs)
    for k in range(len(uniform)):
        for h in range(horizon - 1, -1, -1):
            for i in range(dim):
                u[i] = moment[h, i]
            for s in range(states):
                for i in range(dim):
                    u[i] += arrivals[h, s, i] * value[h + 1, s]
            for p in range(pairs):
                q[p] = bonus * np.sqrt(variance[h, p])
            for i in range(dim):
                w = 0.0
                for j in range(dim):
                    w += inverse[h, i, j] * u[j]
                for p in range(pairs):
                    q[p] += w * phi[i, p]
            for s in range(states):
                best = 0
                for a in range(1, actions):
                    if q[s * actions + a] > q[s * actions + best]:
                        best = a
                policy[h, s], value[h, s] = best, min(q[s * actions + best], horizon)
        s = int(uniform[k, horizon] * states)
        for h in range(horizon):
            a = policy[h, s]
            pair, onward = s * actions + a, 0
            while onward < states - 1 and cumulative[h, pair, onward] <= uniform[k, h]:
                onward += 1
            q[:] = 0.0
            for i in range(dim):
                moment[h, i] += phi[i, pair] * rewards[h, s, a]
                arrivals[h, onward, i] += phi[i, pair]
                w = 0.0
                for j in range(dim):
                    w += inverse[h, i, j] * phi[j, pair]
                u[i] = w
                for p in range(pairs):
                    q[p] += w * phi[i, p]
            shrink = 1 / (1 + q[pair])
            for i in range(dim):
                for j in range(dim):
                    inverse[h, i, j] -= shrink * u[i] * u[j]
            for p in range(pairs):
                variance[h, p] -= shrink * q[p] * q[p]
            s = onward
    return policy
