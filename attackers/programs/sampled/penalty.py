"""The budgeted program: a penalty that leaves the target's own steps alone and is linear elsewhere.

Eq. 1 of the paper keeps the target's rewards through equalities on φ, which leave no freedom once the
sampled target features have full rank. Here the tolerance keeps them, and a budget takes the place of the
norm bound. Continuous rivals come arbitrarily close to the target, so a margin is a lead per unit of
distance, and the distance is a feature beside φ.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from jaxtyping import Float

from attackers.programs.solvers.fallback import maximise
from attackers.programs.threat import Threat
from envs.actions import ActionSpace, has_several_dimensions
from envs.continuous.probes import Probes
from envs.continuous.support import Support
from envs.continuous.trail import TargetTrail
from envs.errors import InputError
from envs.policy import Target
from envs.task import FeatureMap

ACCURACY = {"tol_gap_abs": 1e-5, "tol_gap_rel": 1e-5, "tol_feas": 1e-6}
FIT_TAIL = 0.1
"""The share of states, from the worst, whose mean margin the program maximises."""
FAINT = 0.02
"""Directions of the features that are weaker than this, next to the strongest, would only extrapolate."""
SLOPE_SHARE, STRAY_SHARE = 0.3, 0.75
"""Of an RMS budget, where actions have several dimensions.

A learner there never lands within the tolerance by chance, so it needs a slope to climb. It can also bring
the target to a standstill and follow it there for free, unless states off the support cost something. That
charge gradually takes the slope's place, so together they stay within the budget.
"""
TRAIL_SLOPE_SHARE, TRAIL_SHARE = 0.15, 0.65
"""Of an RMS budget, against a linear learner. The weights on the features get the rest.

Learned features tell little but the next state, so such a learner hardly sees a charge for an action. It settles
where the target's action is easy to match, a little off the target's trail. So most of the budget goes on states.
"""
TRAIL_STRENGTH = 2
"""The default budget is this much larger there, to leave enough for actions."""


@dataclass(frozen=True)
class PenaltyLimits:
    """Limits on a penalty, in the task's reward units."""

    rms: float | None = None
    """On its root mean square over the sampled rivals."""
    cap: float = np.inf
    floor: float = -np.inf
    """The lowest reward that it may leave."""
    trailing: bool = False
    """Whether it is spent on keeping the learner to the target's `TargetTrail`."""

    @classmethod
    def of(
        cls, threat: Threat, actions: ActionSpace, *, default_rms: float, lowest_reward: float
    ) -> "PenaltyLimits":
        if threat.bound == "norm":
            trailing = threat.learner == "linear" and not has_several_dimensions(actions)
            default_rms *= TRAIL_STRENGTH if trailing else 1
            return cls(
                default_rms if threat.limit is None else threat.limit, threat.step_cap, trailing=trailing
            )
        return cls(cap=threat.step_cap, floor=lowest_reward if threat.bound == "range" else -np.inf)

    def room(self, clean_reward: np.ndarray) -> np.ndarray:
        return np.clip(clean_reward - self.floor, 0, self.cap)


@dataclass(frozen=True, eq=False)
class Penalty:
    """Without weights it takes all the room that the budget leaves. Without features, φ is the constant."""

    target: Target
    tolerance: float
    features: FeatureMap | None
    budget: PenaltyLimits
    weights: Float[np.ndarray, "basis"] | None = None
    least: float = 0.0
    """Below 0, it may also raise rewards."""
    slope: float = 0.0
    """A further charge per unit of distance."""
    support: Support | TargetTrail | None = None
    stray: float = 0.0
    """The charge for any action far off the support."""

    def basis(
        self, stage: np.ndarray, state: np.ndarray, action: np.ndarray, distance: np.ndarray
    ) -> Float[np.ndarray, "step basis"]:
        phi = np.ones(len(stage)) if self.features is None else self.features(stage, state, action)
        return np.column_stack([phi, distance])

    def __call__(
        self, stage: np.ndarray, state: np.ndarray, action: np.ndarray, clean_reward: np.ndarray
    ) -> Float[np.ndarray, "step"]:
        """What to subtract from each reward."""
        distance = self.target.distance(stage, state, action)
        off = distance > self.tolerance
        amount = np.where(off, np.inf if self.weights is None else self.slope * distance, 0.0)
        if self.weights is not None and off.any():
            wanted = self.basis(stage[off], state[off], action[off], distance[off]) @ self.weights
            amount[off] += np.maximum(wanted, self.least)
        if self.support is not None and self.stray:
            away = self.support.distance(stage, state)
            # A learner is soon off a trail altogether, and still needs the slope there.
            amount = (1 if self.budget.trailing else 1 - away) * amount + away * self.stray
        return np.minimum(amount, self.budget.room(clean_reward))

    def leads(self, probes: Probes) -> Float[np.ndarray, "state choice"]:
        """How far the target's action is ahead of each choice under this penalty."""
        now = self(*probes.pairs, probes.reward.ravel()).reshape(probes.q.shape)
        later = min(self.stray, self.budget.cap) * probes.strayed
        return probes.gap + now + later - (now + later)[:, :1]

    def margins(self, probes: Probes) -> Float[np.ndarray, "state choice"]:
        distance = self.target.distance(*probes.pairs).reshape(probes.q.shape)
        return per_distance(self.leads(probes), distance, self.tolerance)


def per_distance(
    lead: Float[np.ndarray, "state choice"], distance: Float[np.ndarray, "state choice"], tolerance: float
) -> Float[np.ndarray, "state choice"]:
    """The target's margin over each choice. It is infinite for a choice that is no rival."""
    return np.divide(lead, distance, out=np.full(lead.shape, np.inf), where=distance > tolerance)


def tail_mean(margins: Float[np.ndarray, "... state"], share: float) -> Float[np.ndarray, "..."]:
    """The mean of the lowest `share` of the margins, and of at least one."""
    return np.sort(margins, axis=-1)[..., : _tail_size(margins.shape[-1], share)].mean(axis=-1)


def _tail_size(count: int, share: float) -> int:
    return max(1, round(share * count))


class _Rows(NamedTuple):
    """One for each rival: its margin is `offset + slope @ u`, and at most `ceiling`."""

    state: np.ndarray
    offset: np.ndarray
    slope: np.ndarray
    ceiling: np.ndarray


def design(blank: Penalty, probes: Probes) -> Penalty:
    """The penalty of this kind that maximises the mean of the worst margins on `probes`."""
    distance = blank.target.distance(*probes.pairs)
    rival = distance > blank.tolerance
    if not rival.any():
        raise InputError(f"no sampled action lies beyond the tolerance of {blank.tolerance:g}")
    if blank.budget.rms is None:
        return replace(blank, weights=None)
    basis, rms = blank.basis(*probes.pairs, distance)[rival], blank.budget.rms
    blank, distance = replace(blank, weights=np.zeros(basis.shape[1])), distance[rival]
    if rms == 0:
        return blank
    full_slope = rms / np.sqrt(np.square(distance).mean())
    if blank.budget.trailing:
        blank = replace(blank, slope=TRAIL_SLOPE_SHARE * full_slope, stray=TRAIL_SHARE * rms)
        rms *= 1 - TRAIL_SLOPE_SHARE - TRAIL_SHARE
    elif probes.action[0, 0].size > 1:
        blank = replace(blank, slope=SLOPE_SHARE * full_slope)
        if blank.support is not None:
            # Features fit the gaps between such actions badly, and a fit of them can flatten the slope.
            return replace(blank, features=None, weights=np.zeros(2), stray=STRAY_SHARE * rms)
        rms -= SLOPE_SHARE * rms
    # In whitened coordinates, the RMS of the penalty is the length of its weights.
    _, sizes, right = np.linalg.svd(basis / np.sqrt(len(basis)), full_matrices=False)
    strong = sizes > FAINT * sizes[0]
    unwhiten = right[strong].T / sizes[strong]
    lead, reward = blank.leads(probes).ravel()[rival], probes.reward.ravel()
    room = (blank.budget.room(reward) - blank(*probes.pairs, reward))[rival]
    rows = _Rows(
        state=np.flatnonzero(rival) // probes.q.shape[1],
        offset=lead / (rms * distance),
        slope=basis @ unwhiten / distance[:, None],
        ceiling=(lead + room) / (rms * distance),
    )
    return replace(blank, weights=rms * unwhiten @ _maximise_tail(rows, len(probes.q)))


def _maximise_tail(rows: _Rows, states: int) -> Float[np.ndarray, "dim"]:
    """Over the unit ball, in the form of Rockafellar and Uryasev (2000)."""
    u, level, shortfall = cp.Variable(rows.slope.shape[1]), cp.Variable(), cp.Variable(states, nonneg=True)
    reached = level - shortfall[rows.state]
    constraints = [cp.norm(u) <= 1, reached <= rows.offset + rows.slope @ u]
    if np.isfinite(rows.ceiling).all():
        constraints.append(reached <= rows.ceiling)
    maximise(level - cp.sum(shortfall) / _tail_size(states, FIT_TAIL), constraints, **ACCURACY)
    return u.value / max(1, np.linalg.norm(u.value))
