"""The margin program as data. The certificate and the black-box attackers all solve this one."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from attackers.programs.threat import Threat
from envs.errors import InputError
from envs.finite.features import DenseFeatures, FiniteFeatures

PairMask = Bool[np.ndarray, "stage state action"]
PairTable = Float[np.ndarray, "stage state action"]
Weights = Float[np.ndarray, "stage dim"]

ROUNDED = 3e-5
"""A component of φ below this share of the longest φ is taken for rounding in the user's file."""
EXACT = 1e-7


class SolverError(RuntimeError):
    """No solution of the required accuracy was found. This says nothing about the instance."""


class TooLargeError(InputError):
    """The program is past a stated limit."""


class RewardBox(NamedTuple):
    """Box constraints on how far each mean reward may move: `low` ≤ 0 ≤ `high`."""

    low: PairTable
    high: PairTable

    @staticmethod
    def cube(limit: float, shape: tuple[int, ...]) -> "RewardBox":
        return RewardBox(np.broadcast_to(-limit, shape), np.broadcast_to(limit, shape))


@dataclass(frozen=True, eq=False)
class Program:
    """Choose a change δ_h to each θ_h that maximises the margin ε, subject to

        ΔQ_h(s, a) + ε ≤ lead_h(s, a)          on `rivals`
        ΔQ_h(s, a)     ≤ lead_h(s, a)          on `ties`
        ΔQ_h(s, a)     ≤ lead_h(s, a) + ΔV_h(s)  on `detours`
        φ·δ_h = 0 on `pinned`,   φ·δ_h within `box` on `live` states,   ‖θ_h + δ_h‖ ≤ `radius`

    where ΔQ_h = φ·(δ_h + μ_h ΔV_{h+1}), and ΔV is 0 in states without detours.
    One of `box` and `radius` must be given, and δ = 0 must meet both.
    """

    features: FiniteFeatures
    theta: Weights
    lead: PairTable
    """V(s) − Q(s, a) before any change."""
    pinned: PairMask
    rivals: PairMask
    ties: PairMask
    detours: PairMask
    """The actions open to a learner off the target's support: equally many in each such state."""
    live: Bool[np.ndarray, "stage state"]
    box: RewardBox | None
    radius: float | None
    mu: Float[np.ndarray, "stages dim state"] | None = None
    """Needed only with detours."""
    rounding: float = ROUNDED

    @cached_property
    def rows(self) -> PairMask:
        """The pairs whose Q is constrained."""
        return self.rivals | self.ties | self.detours

    def blocks(self) -> list[range]:
        """The runs of stages that detours link. Each run is a program of its own."""
        linked = self.detours.reshape(len(self.theta), -1).any(axis=1)
        return [range(*ends) for ends in pairwise([*np.flatnonzero(~linked), len(self.theta)])]

    def into_detours(self, stage: int) -> Float[np.ndarray, "dim state"]:
        """The columns of μ_h that lead to the next stage's detour states."""
        if self.mu is None or stage + 1 == len(self.theta):
            return np.zeros((self.features.dim, 0))
        return self.mu[stage % len(self.mu)][:, self.detours[stage + 1].any(axis=1)]


class Solution(NamedTuple):
    change: Weights
    margins: Float[np.ndarray, "stage"]
    """The largest margin of each stage's block. Infinite where there is no rival."""


def table_of(features: FiniteFeatures, weights: Weights) -> PairTable:
    """φ_h(s, a)·weights_h for every stage at once."""
    if isinstance(features, DenseFeatures) and features.shape[0] == 1:
        return (weights @ features.matrix(0).T).reshape(len(weights), *features.shape[1:])
    return np.stack([features.dot(h, row) for h, row in enumerate(weights)])


def box_of(threat: Threat, rewards: PairTable, doubt: PairTable | float = 0.0) -> RewardBox | None:
    """The box around mean rewards that are known to within `doubt`."""
    cap = threat.step_cap
    if threat.bound == "range":
        return RewardBox((doubt - rewards).clip(-cap, 0), (1 - doubt - rewards).clip(0, cap))
    return None if cap == np.inf else RewardBox.cube(cap, rewards.shape)


def within_reach(leads: PairTable, horizon: int, cap: float, rivals: PairMask | bool = True) -> PairTable:
    """Cuts off, in place, leads that changes of up to `cap` cannot make tight, since they would cost accuracy."""
    least = float(leads.min(initial=np.inf, where=rivals))
    return np.minimum(leads, max(least, 0) + 10 * (horizon + 1) * cap, out=leads)
