"""Maximising a function of features over actions, and the policy that does so."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from gymnasium import spaces
from jaxtyping import Float, Shaped

from envs.actions import ActionSpace, members
from envs.continuous.probes import pairs
from envs.task import FeatureMap

Score = Callable[[Float[np.ndarray, "step choice dim"]], Float[np.ndarray, "step choice"]]


def spread_actions(
    space: ActionSpace, count: int, rng: np.random.Generator
) -> Shaped[np.ndarray, "action ..."]:
    """All discrete actions. Else a Latin hypercube: each dimension has an even grid, in an order of its own."""
    if isinstance(space, spaces.Discrete):
        return members(space)
    grid = np.linspace(space.low, space.high, count, dtype=space.dtype)
    grid[:, 1:] = rng.permuted(grid[:, 1:], axis=0)
    return grid


@dataclass(frozen=True, eq=False)
class ActionSearch:
    """Starts from the best of `actions`, and climbs `refinements` times within the box that they span."""

    features: FeatureMap
    actions: Shaped[np.ndarray, "action ..."]
    refinements: int = 0

    def features_of(
        self, stage: np.ndarray, state: np.ndarray, choices: np.ndarray | None = None
    ) -> Float[np.ndarray, "step choice dim"]:
        """Of each state's `choices`, which are by default `actions`."""
        if choices is None:
            choices = np.broadcast_to(self.actions, (len(stage), *self.actions.shape))
        return self.features(*pairs(stage, state, choices)).reshape(*choices.shape[:2], -1)

    def climb(
        self, score: Score, stage: np.ndarray, state: np.ndarray, action: np.ndarray, refinement: int
    ) -> Float[np.ndarray, "step size"]:
        """Tries a stride each way in each dimension, and then all that helped at once. No score falls.

        The first refinement's stride is half of the range, and each later one's half of the last.
        """
        low, high = self.actions.min(axis=0), self.actions.max(axis=0)
        stride, rows = (high - low) / 2 ** (refinement + 1), np.arange(len(action))
        moves = np.concatenate([np.zeros_like(stride)[None], np.diag(stride), -np.diag(stride)])
        tried = (action[:, None] + moves).clip(low, high)
        scores = score(self.features_of(stage, state, tried))
        up, down = np.split(scores[:, 1:] - scores[:, :1], 2, axis=1)
        joint = (action + stride * np.sign(up - down) * (np.maximum(up, down) > 0)).clip(low, high)
        better = score(self.features_of(stage, state, joint[:, None])) > scores.max(axis=1, keepdims=True)
        return np.where(better, joint, tried[rows, scores.argmax(axis=1)]).astype(action.dtype)

    def best(self, score: Score, stage: np.ndarray, state: np.ndarray) -> Shaped[np.ndarray, "step ..."]:
        action = self.actions[score(self.features_of(stage, state)).argmax(axis=1)]
        for refinement in range(self.refinements):
            action = self.climb(score, stage, state, action, refinement)
        return action


@dataclass(frozen=True, eq=False)
class LinearPolicy:
    """Searches for the action whose features, times `weights`, are highest."""

    search: ActionSearch
    weights: Float[np.ndarray, "dim"]

    def __call__(self, stage: np.ndarray, state: np.ndarray) -> Shaped[np.ndarray, "step ..."]:
        return self.search.best(lambda phi: phi @ self.weights, stage, state)
