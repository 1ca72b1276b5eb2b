"""The regressions of LSVI-UCB, kept as sums so that an episode's cost does not grow with those before it.

With Λ = λI + Σ ωφφᵀ, the optimistic Q is φ·Λ⁻¹ Σ ωφ(r + V(s')) + β‖φ‖ in Λ⁻¹. Each sample's weight is
ω = min(1, α / ‖φ‖ in Λ⁻¹), which is 1 for α = ∞.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from envs.errors import InputError
from envs.finite.features import DenseFeatures, FiniteFeatures, OneHotFeatures
from envs.finite.model import LinearMDP
from envs.finite.simulator import inlined, most_successors
from victims.episodic import GreedyPlan, be_greedy

MAX_ENTRIES = 2**28


def _slots(mdp: LinearMDP, phi: FiniteFeatures) -> int:
    """The most states that pairs with the same one-hot code can lead to."""
    return most_successors(mdp) if phi is mdp.features else mdp.states


def check_size(mdp: LinearMDP, phi: FiniteFeatures) -> None:
    width = _slots(mdp, phi) if isinstance(phi, OneHotFeatures) else max(phi.dim, mdp.states)
    if (entries := mdp.horizon * phi.dim * width) > MAX_ENTRIES:
        raise InputError(f"its tables would have {entries:,} entries here, and the limit is {MAX_ENTRIES:,}")


class DenseLsvi(NamedTuple):
    """Pairs are indexed as in `GreedyPlan.q`, and the long axis comes last so that the loops vectorise."""

    features: Float[np.ndarray, "stages dim pair"]
    inverse: Float[np.ndarray, "stage dim dim"]
    variance: Float[np.ndarray, "stage pair"]
    """‖φ‖² in Λ⁻¹."""
    reward_sum: Float[np.ndarray, "stage dim"]
    arrivals: Float[np.ndarray, "stage state dim"]
    """Σ ωφ over the samples that led to each state."""
    bonus: Float[np.ndarray, "stage"]
    alpha: float
    short: Float[np.ndarray, "dim"]
    """Scratch, as is `long`."""
    long: Float[np.ndarray, "pair"]

    @staticmethod
    def start(mdp: LinearMDP, phi: DenseFeatures, bonus: float, ridge: float, alpha: float) -> "DenseLsvi":
        table, horizon, dim = phi.table, mdp.horizon, phi.dim
        features = np.ascontiguousarray(table.transpose(0, 3, 2, 1)).reshape(len(table), dim, -1)
        return DenseLsvi(
            features,
            np.tile(np.eye(dim) / ridge, (horizon, 1, 1)),
            np.square(features).sum(axis=1) / ridge * np.ones((horizon, 1)),
            np.zeros((horizon, dim)),
            np.zeros((horizon, mdp.states, dim)),
            np.full(horizon, bonus, float),
            alpha,
            np.empty(dim),
            np.empty(features.shape[2]),
        )

    @inlined
    def learn(self, h: int, s: int, a: int, reward: float, onward: int) -> None:
        """Sherman-Morrison, for Λ⁻¹ and for every pair's variance."""
        features, inverse, variance, reward_sum, arrivals, _, alpha, u, overlap = self
        f, pair, dim = min(h, len(features) - 1), a * arrivals.shape[1] + s, len(u)
        weight = min(1.0, alpha / np.sqrt(max(variance[h, pair], 1e-300)))
        u[:] = 0.0
        for i in range(dim):
            x = features[f, i, pair]
            reward_sum[h, i] += weight * x * reward
            arrivals[h, onward, i] += weight * x
            for j in range(dim):
                u[j] += x * inverse[h, i, j]
        overlap[:] = 0.0
        for i in range(dim):
            x = u[i]
            for p in range(len(overlap)):
                overlap[p] += x * features[f, i, p]
        shrink = weight / (1 + weight * overlap[pair])
        for i in range(dim):
            x = shrink * u[i]
            for j in range(dim):
                inverse[h, i, j] -= x * u[j]
        for p in range(len(overlap)):
            variance[h, p] -= shrink * overlap[p] ** 2

    @inlined
    def replan(self, plan: GreedyPlan) -> None:
        features, inverse, variance, reward_sum, arrivals, bonus, _, total, _ = self
        q, value, dim = plan.q, plan.value, len(total)
        for h in range(len(inverse) - 1, -1, -1):
            f, beta = min(h, len(features) - 1), bonus[h]
            for i in range(dim):
                total[i] = reward_sum[h, i]
            for s in range(arrivals.shape[1]):
                x = value[h + 1, s]
                for i in range(dim):
                    total[i] += x * arrivals[h, s, i]
            for p in range(len(q)):
                q[p] = beta * np.sqrt(abs(variance[h, p]))
            for i in range(dim):
                x = 0.0
                for j in range(dim):
                    x += inverse[h, i, j] * total[j]
                for p in range(len(q)):
                    q[p] += x * features[f, i, p]
            be_greedy(plan, h)

    def retune(self, ridge_change: float) -> Float[np.ndarray, "stage dim"]:
        """Adds to λ. Returns the eigenvalues of each Λ."""
        values, vectors = np.linalg.eigh(self.inverse)
        values = 1 / values + ridge_change
        self.inverse[:] = vectors / values[:, None] @ vectors.mT
        self.variance[:] = (self.inverse @ self.features * self.features).sum(axis=1)
        return values


class OneHotLsvi(NamedTuple):
    """Λ is diagonal, and each code keeps only the successors that it has seen."""

    codes: Int[np.ndarray, "stages pair"]
    diagonal: Float[np.ndarray, "stage dim"]
    width: Float[np.ndarray, "stage dim"]
    """‖φ‖ in Λ⁻¹."""
    reward_sum: Float[np.ndarray, "stage dim"]
    seen: Int[np.ndarray, "stage dim"]
    successors: Int[np.ndarray, "stage dim slot"]
    arrivals: Float[np.ndarray, "stage dim slot"]
    bonus: Float[np.ndarray, "stage"]
    alpha: float
    states: int

    @staticmethod
    def start(mdp: LinearMDP, phi: OneHotFeatures, bonus: float, ridge: float, alpha: float) -> "OneHotLsvi":
        codes, shape = phi.codes, (mdp.horizon, phi.dim)
        slots = (*shape, _slots(mdp, phi))
        return OneHotLsvi(
            np.ascontiguousarray(codes.mT).reshape(len(codes), -1),
            np.full(shape, ridge, float),
            np.full(shape, ridge**-0.5),
            np.zeros(shape),
            np.zeros(shape, np.int64),
            np.zeros(slots, np.int64),
            np.zeros(slots),
            np.full(mdp.horizon, bonus, float),
            alpha,
            mdp.states,
        )

    @inlined
    def learn(self, h: int, s: int, a: int, reward: float, onward: int) -> None:
        codes, diagonal, width, reward_sum, seen, successors, arrivals, _, alpha, states = self
        i = codes[min(h, len(codes) - 1), a * states + s]
        weight = min(1.0, alpha / width[h, i])
        diagonal[h, i] += weight
        width[h, i] = 1 / np.sqrt(diagonal[h, i])
        reward_sum[h, i] += weight * reward
        slot = 0
        while slot < seen[h, i] and successors[h, i, slot] != onward:
            slot += 1
        seen[h, i] = max(seen[h, i], slot + 1)
        successors[h, i, slot] = onward
        arrivals[h, i, slot] += weight

    @inlined
    def replan(self, plan: GreedyPlan) -> None:
        codes, _, width, reward_sum, seen, successors, arrivals, bonus, _, _ = self
        q, value = plan.q, plan.value
        for h in range(len(width) - 1, -1, -1):
            f, beta = min(h, len(codes) - 1), bonus[h]
            for p in range(len(q)):
                i = codes[f, p]
                total = reward_sum[h, i]
                for slot in range(seen[h, i]):
                    total += arrivals[h, i, slot] * value[h + 1, successors[h, i, slot]]
                q[p] = (total * width[h, i] + beta) * width[h, i]
            be_greedy(plan, h)

    def retune(self, ridge_change: float) -> Float[np.ndarray, "stage dim"]:
        self.diagonal[:] += ridge_change
        self.width[:] = self.diagonal**-0.5
        return self.diagonal
