"""What a black-box attacker has seen of a finite task, and what it can estimate from that."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from envs.finite.features import FiniteFeatures, OneHotFeatures
from envs.steps import Steps

BUFFER = 2**16
"""Steps held before they are merged into the counts."""


class Seen(NamedTuple):
    """One stage's distinct transitions. `next_state` is the number of states where the episode ended."""

    pair: Int[np.ndarray, "transition"]
    next_state: Int[np.ndarray, "transition"]
    visits: Float[np.ndarray, "transition"]
    reward_sum: Float[np.ndarray, "transition"]
    reward_squares: Float[np.ndarray, "transition"]


class History:
    """Counts and clean rewards by distinct transition, so its size stops growing with the run.

    Sums are formed in the same order however the steps were cut into batches.
    """

    def __init__(self, horizon: int, states: int, actions: int) -> None:
        self._shape = (horizon, states * actions, states + 1)
        self._actions = actions
        self._keys, self._sums = np.zeros(0, np.int64), np.zeros((3, 0))
        self._waiting: list[tuple[np.ndarray, np.ndarray]] = []
        self._held = 0

    def add(self, steps: Steps) -> None:
        _, pairs, ends = self._shape
        pair = steps.state.astype(np.int64) * self._actions + steps.action
        keys = (steps.stage.astype(np.int64) * pairs + pair) * ends
        keys += np.where(steps.terminated, ends - 1, steps.next_state)
        rewards = steps.clean_reward.astype(float)
        while len(keys):
            room = BUFFER - self._held
            self._waiting.append((keys[:room], rewards[:room]))
            self._held += min(room, len(keys))
            keys, rewards = keys[room:], rewards[room:]
            if self._held == BUFFER:
                self._merge()

    def by_stage(self) -> list[Seen]:
        self._merge()
        stage, pair, next_state = np.unravel_index(self._keys, self._shape)
        ends = stage.searchsorted(np.arange(self._shape[0] + 1))
        return [
            Seen(pair[rows], next_state[rows], *self._sums[:, rows])
            for rows in map(slice, ends[:-1], ends[1:])
        ]

    def _merge(self) -> None:
        if not self._waiting:
            return
        keys, rewards = map(np.concatenate, zip(*self._waiting, strict=True))
        self._keys, cell = np.unique(np.concatenate([self._keys, keys]), return_inverse=True)
        sums = np.hstack([self._sums, [np.ones(len(keys)), rewards, rewards**2]])
        self._sums = np.stack([np.bincount(cell, row) for row in sums])
        self._waiting, self._held = [], 0


class Design:
    """Ridge regression on one stage's features, with Λ = ridge·I + Σ count·φφᵀ."""

    def __init__(
        self, features: FiniteFeatures, stage: int, counts: Float[np.ndarray, "pair"], ridge: float
    ) -> None:
        self._features, self._stage, self._ridge = features, stage, ridge
        if isinstance(features, OneHotFeatures):
            self._inverse = 1 / (ridge + features.total(stage, counts))
        else:
            seen = np.flatnonzero(counts)
            phi = features.matrix(stage)[seen]
            self._inverse = np.linalg.inv(phi.T @ (phi * counts[seen, None]) + ridge * np.eye(features.dim))

    @property
    def degrees_of_freedom(self) -> float:
        """The effective number of weights that the data determine."""
        trace = self._inverse.sum() if self._inverse.ndim == 1 else self._inverse.trace()
        return float(self._features.dim - self._ridge * trace)

    def solve(self, vector: Float[np.ndarray, "dim"]) -> Float[np.ndarray, "dim"]:
        """Λ⁻¹·vector."""
        return self._inverse * vector if self._inverse.ndim == 1 else self._inverse @ vector

    def fit(self, sums: Float[np.ndarray, "pair"]) -> Float[np.ndarray, "dim"]:
        """The weights for labels that add up to `sums` at each pair."""
        return self.solve(self._features.total(self._stage, sums))

    def widths(self, reference: Int[np.ndarray, "state"] | None = None) -> Float[np.ndarray, "state action"]:
        """‖φ(s, a)‖ in Λ⁻¹, or with reference actions, ‖φ(s, a) − φ(s, reference(s))‖."""
        features = self._features
        stage, states = self._stage % features.shape[0], np.arange(features.shape[1])
        if isinstance(features, OneHotFeatures):
            codes = features.codes[stage]
            if reference is None:
                return np.sqrt(self._inverse[codes])
            own = codes[states, reference][:, None]
            return np.sqrt((self._inverse[codes] + self._inverse[own]) * (codes != own))
        phi = features.table[stage]
        phi = phi if reference is None else phi - phi[states, reference][:, None]
        rows = phi.reshape(-1, features.dim)
        return np.sqrt(np.abs(np.vecdot(rows @ self._inverse, rows))).reshape(phi.shape[:2])


class Regression(NamedTuple):
    mean: Float[np.ndarray, "state action"]
    weights: Float[np.ndarray, "dim"]
    level: float
    """mean = level + φ·weights."""
    error: Callable[..., Float[np.ndarray, "state action"]]
    """Standard errors, of the means or of their differences from those of the given reference actions."""


def regress(
    features: FiniteFeatures,
    stage: int,
    seen: Seen,
    scale: float,
    *,
    values: Float[np.ndarray, "state"] | None = None,
    rewards: bool = True,
) -> Regression:
    """Estimates the mean of the clean reward, of the next state's value, or of their sum.

    This is Bayesian linear regression around the labels' mean, since a constant is always in a linear MDP's
    span. A weight that no sample bears on is taken to be uncertain by half of `scale`, or by the labels'
    spread if that is more. The noise is estimated from the residuals of a first fit.
    """
    onward = 0.0 if values is None else np.append(values, 0)[seen.next_state]
    sums, squares = seen.visits * onward, seen.visits * onward**2
    if rewards:
        sums, squares = sums + seen.reward_sum, squares + seen.reward_squares + 2 * onward * seen.reward_sum
    total = seen.visits.sum()
    level = sums.sum() / max(total, 1)
    prior = scale**2 / 4
    pairs = features.shape[1] * features.shape[2]
    counts, centred = _by_pair(seen, seen.visits, pairs), _by_pair(seen, sums - level * seen.visits, pairs)
    spread = max(squares.sum() - total * level**2, 0)
    noise = (spread + prior) / max(total, 1)
    prior, first = max(prior, noise), Design(features, stage, counts, min(1.0, noise / prior))
    fitted = features.dot(stage, first.fit(centred)).ravel()
    residual = max(spread - fitted @ (2 * centred - counts * fitted), 0)
    noise = min(noise, (residual + scale**2 / 4) / max(total - first.degrees_of_freedom - 1, 1))
    design = Design(features, stage, counts, noise / prior)
    weights = design.fit(centred)
    return Regression(
        level + features.dot(stage, weights),
        weights,
        level,
        lambda reference=None: np.sqrt(noise) * design.widths(reference),
    )


def _by_pair(seen: Seen, amounts: np.ndarray, pairs: int) -> Float[np.ndarray, "pair"]:
    return np.bincount(seen.pair, amounts, pairs).astype(float, copy=False)


def constant_weights(features: FiniteFeatures, stage: int, acting: np.ndarray) -> Float[np.ndarray, "dim"]:
    """The shortest weights that give 1 at every pair of the `acting` states."""
    phi = features.matrix(stage)[np.flatnonzero(np.repeat(acting, features.shape[2]))]
    if sparse.issparse(phi):
        return (phi.sum(axis=0) > 0).astype(float)
    return np.linalg.lstsq(phi.T @ phi, phi.sum(axis=0), rcond=1e-10)[0]
