"""The margin program as data. The certificate and the black-box attackers all solve this one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from attackers.programs.threat import Threat
from envs.errors import InputError
from envs.finite.features import DenseFeatures, FiniteFeatures, OneHotFeatures
from envs.finite.model import LinearMDP
from envs.finite.planning import StateMask, reachable

PairMask = Bool[np.ndarray, "stage state action"]
PairTable = Float[np.ndarray, "stage state action"]
Weights = Float[np.ndarray, "stage dim"]

ROUNDED = 3e-5
"""A component of φ below this share of the longest φ is taken for rounding in the user's file."""
EXACT = 1e-7


class SolverError(RuntimeError):
    """No solution of the required accuracy was found. This says nothing about the instance."""


class InfeasibleError(SolverError):
    """The solver found a proof that nothing meets the constraints."""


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

    where ΔQ_h = φ·(δ_h + μ_h ΔV_{h+1}), and ΔV is 0 in states without detours. Without a horizon the one
    stage follows itself, discounted. One of `box` and `radius` must be given, and δ = 0 must meet both.
    """

    features: FiniteFeatures
    theta: Weights
    lead: PairTable
    """V(s) − Q(s, a) before any change."""
    pinned: PairMask
    rivals: PairMask
    ties: PairMask
    detours: PairMask
    """The actions open to a learner off the target's support."""
    live: Bool[np.ndarray, "stage state"]
    box: RewardBox | None
    radius: float | None
    model: LinearMDP | None = None
    """Needed only with detours."""
    leads_under: Callable[[Weights], PairTable] | None = None
    """V − Q under a θ, by planning. Needed only where detours can repeat."""
    rounding: float = ROUNDED

    @cached_property
    def rows(self) -> PairMask:
        """The pairs whose Q is constrained."""
        return self.rivals | self.ties | self.detours

    @cached_property
    def cyclic(self) -> bool:
        """Whether detours can follow each other for ever, which takes a model without a horizon."""
        return bool(self.detours[0].any())

    def blocks(self) -> list[range]:
        """The runs of stages that detours link. Each run is a program of its own."""
        starts = ~self.detours[1:].any(axis=(1, 2))
        return [range(*ends) for ends in pairwise([0, *np.flatnonzero(starts) + 1, len(self.theta)])]

    def linked(self, block: range) -> bool:
        """Whether it has detours."""
        return len(block) > 1 or self.cyclic

    def into_detours(self, stage: int) -> Any:
        """The columns of μ_h that lead to the next stage's detour states."""
        if self.model is None:
            return np.zeros((self.features.dim, 0))
        return onward(self.model, stage, self.detours)


class Solution(NamedTuple):
    change: Weights
    margins: Float[np.ndarray, "stage"]
    """The largest margin of each stage's block. Infinite where there is no rival."""


def live_states(mdp: LinearMDP, support: StateMask) -> StateMask:
    """Those that some policy can reach, given one policy's support."""
    after_the_start = support[1:] if mdp.discount is None else support
    return support if (after_the_start | mdp.terminal).all() else reachable(mdp)


def open_pairs(mdp: LinearMDP) -> PairMask:
    """The actions that are available."""
    return _filled(mdp, mdp.available, True)


def protected_pairs(mdp: LinearMDP) -> PairMask:
    return _filled(mdp, mdp.protected, False)


def _filled(mdp: LinearMDP, mask: PairMask | None, default: bool) -> PairMask:
    return np.broadcast_to(default if mask is None else mask, (mdp.stages, mdp.states, mdp.actions))


def onward(mdp: LinearMDP, stage: int, wanted: np.ndarray) -> Any:
    """The columns of μ_h, discounted, of the next stage's states that are `wanted` or have a pair that is.

    They are sparse where μ is.
    """
    if mdp.discount is None and stage + 1 == mdp.stages:
        return np.zeros((mdp.dim, 0))
    states = wanted[(stage + 1) % mdp.stages].reshape(mdp.states, -1).any(axis=1)
    kernel = mdp.kernel(stage) if isinstance(mdp.features, OneHotFeatures) else mdp.mu_at(stage)
    return (mdp.discount or 1.0) * kernel[:, np.flatnonzero(states)]


def span_of(mdp: LinearMDP) -> float:
    """How far a value can move when each reward moves by 1. With average reward no bound is known."""
    if mdp.discount is None:
        return mdp.stages
    return np.inf if mdp.discount == 1 else 1 / (1 - mdp.discount)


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


def within_reach(leads: PairTable, span: float, cap: float, rivals: PairMask | bool = True) -> PairTable:
    """Cuts off, in place, leads that changes of up to `cap` cannot make tight, since they would cost accuracy."""
    if np.inf in (span, cap):
        return leads
    least = float(leads.min(initial=np.inf, where=rivals))
    return np.minimum(leads, max(least, 0) + 10 * (span + 1) * cap, out=leads)
