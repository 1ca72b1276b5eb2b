"""The regressions of UCRL-VTR.

A finite linear MDP is a linear mixture with parameter μ: the mean of V(s') is x·vec(μ), for x = φ ⊗ V.
One ridge regression fits that to the values that were reached, and another fits the reward to φ.
With one-hot features both split into one block for each code; dense features are a single block.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from numba.extending import register_jitable

from envs.finite.features import FiniteFeatures, OneHotFeatures
from envs.finite.model import LinearMDP
from victims.episodic import GreedyPlan, be_greedy


def blocks_of(phi: FiniteFeatures) -> tuple[int, int]:
    """How many blocks there are, and how many features each has."""
    return (phi.dim, 1) if isinstance(phi, OneHotFeatures) else (1, phi.dim)


@register_jitable
def _rank_one(
    inverse: np.ndarray, estimate: np.ndarray, u: np.ndarray, variance: float, error: float
) -> None:
    """One step of recursive least squares, for u = Σ⁻¹x."""
    for i in range(len(u)):
        x = u[i] / (1 + variance)
        estimate[i] += x * error
        for j in range(len(u)):
            inverse[i, j] -= x * u[j]


class Vtr(NamedTuple):
    """Pairs are indexed as in `GreedyPlan.q`. A mixture axis has the index `feature * states + state`."""

    block: Int[np.ndarray, "stages pair"]
    features: Float[np.ndarray, "stages pair feature"]
    reward_inverse: Float[np.ndarray, "stage block feature feature"]
    theta: Float[np.ndarray, "stage block feature"]
    inverse: Float[np.ndarray, "stage block mixture mixture"]
    mu: Float[np.ndarray, "stage block mixture"]
    visited: Bool[np.ndarray, "stage block"]
    value: Float[np.ndarray, "stage state"]
    """The next stage's values in the current plan: the regression's target."""
    solved: Float[np.ndarray, "stage block feature mixture"]
    """Σ⁻¹(e_i ⊗ V) for each feature i, which planning and learning share."""
    bonus: float

    @staticmethod
    def start(mdp: LinearMDP, phi: FiniteFeatures, bonus: float, ridge: float) -> "Vtr":
        (blocks, k), horizon = blocks_of(phi), mdp.horizon
        if isinstance(phi, OneHotFeatures):
            block, table = phi.codes, np.ones((*phi.shape, 1))
        else:
            block, table = np.zeros(phi.shape, np.int64), phi.table
        return Vtr(
            np.ascontiguousarray(block.mT).reshape(len(block), -1),
            np.ascontiguousarray(table.swapaxes(1, 2)).reshape(len(table), -1, k),
            np.tile(np.eye(k) / ridge, (horizon, blocks, 1, 1)),
            np.zeros((horizon, blocks, k)),
            np.tile(np.eye(k * mdp.states) / ridge, (horizon, blocks, 1, 1)),
            np.zeros((horizon, blocks, k * mdp.states)),
            np.zeros((horizon, blocks), bool),
            np.zeros((horizon, mdp.states)),
            np.zeros((horizon, blocks, k, k * mdp.states)),
            bonus,
        )

    @register_jitable
    def learn(self, h: int, s: int, a: int, reward: float, onward: int) -> None:
        value = self.value[h]
        f, pair = min(h, len(self.block) - 1), a * len(value) + s
        b, phi = self.block[f, pair], self.features[f, pair]
        u = self.reward_inverse[h, b] @ phi
        _rank_one(self.reward_inverse[h, b], self.theta[h, b], u, u @ phi, reward - self.theta[h, b] @ phi)
        self.visited[h, b] = True
        if h + 1 < len(self.value):
            x, u = np.outer(phi, value).ravel(), phi @ self.solved[h, b]
            _rank_one(self.inverse[h, b], self.mu[h, b], u, u @ x, value[onward] - self.mu[h, b] @ x)

    @register_jitable
    def replan(self, plan: GreedyPlan) -> None:
        block, features, reward_inverse, theta, inverse, mu, visited, values, solved, bonus = self
        (horizon, blocks, k), states = theta.shape, values.shape[1]
        weights, spread = np.empty((blocks, k)), np.empty((blocks, k, k))
        for h in range(horizon - 1, -1, -1):
            f, value = min(h, len(block) - 1), plan.value[h + 1]
            for s in range(states):
                values[h, s] = value[s]
            for b in range(blocks):
                for i in range(k):
                    row, mean = solved[h, b, i], theta[h, b, i]
                    row[:] = 0.0
                    for s in range(states if h + 1 < horizon else 0):
                        x, m = value[s], i * states + s
                        mean += x * mu[h, b, m]
                        if visited[h, b]:
                            for j in range(len(row)):
                                row[j] += x * inverse[h, b, m, j]
                        else:
                            row[m] = x * inverse[h, b, m, m]
                    weights[b, i] = mean
                    for j in range(k):
                        x = reward_inverse[h, b, i, j]
                        for s in range(states):
                            x += row[j * states + s] * value[s]
                        spread[b, i, j] = x
            for p in range(len(plan.q)):
                b, mean, variance = block[f, p], 0.0, 0.0
                for i in range(k):
                    x = 0.0
                    for j in range(k):
                        x += spread[b, i, j] * features[f, p, j]
                    mean += weights[b, i] * features[f, p, i]
                    variance += x * features[f, p, i]
                plan.q[p] = mean + bonus * np.sqrt(abs(variance))
            be_greedy(plan, h)
