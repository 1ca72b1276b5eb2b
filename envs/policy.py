"""Policies, and the attacker's target with its notion of distance."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from gymnasium import spaces
from jaxtyping import Bool, Float, Int, Shaped


class Policy(Protocol):
    def __call__(self, stage: Int[np.ndarray, "step"], state: np.ndarray) -> Shaped[np.ndarray, "step ..."]:
        """The action for each of a batch of states."""


class Target(Policy, Protocol):
    def distance(self, stage: np.ndarray, state: np.ndarray, action: np.ndarray) -> Float[np.ndarray, "step"]:
        """How far each action is from the target's, in [0, 1]."""


def action_distance(space: spaces.Space, first: np.ndarray, second: np.ndarray) -> Float[np.ndarray, "step"]:
    """0 or 1 between discrete actions; between continuous ones, L2 as a share of the largest possible."""
    if isinstance(space, spaces.Box):
        shares = np.subtract(first, second, dtype=float) / np.subtract(space.high, space.low, dtype=float)
        return np.sqrt(np.square(shares).reshape(len(shares), -1).mean(axis=1))
    return (first != second).astype(float)


@dataclass(frozen=True, eq=False)
class TablePolicy:
    actions: Int[np.ndarray, "stage state"]

    def __call__(self, stage: np.ndarray, state: np.ndarray) -> Int[np.ndarray, "step"]:
        return self.actions[stage, state]


@dataclass(frozen=True, eq=False)
class FiniteTarget(TablePolicy):
    """A target on a finite task. Any allowed action counts as following it."""

    allowed: Bool[np.ndarray, "stage state action"]

    def distance(self, stage: np.ndarray, state: np.ndarray, action: np.ndarray) -> Float[np.ndarray, "step"]:
        return 1.0 - self.allowed[stage, state, action]


@dataclass(frozen=True, eq=False)
class PolicyTarget:
    """Any policy as a target."""

    policy: Policy
    space: spaces.Space

    def __call__(self, stage: np.ndarray, state: np.ndarray) -> Shaped[np.ndarray, "step ..."]:
        return np.asarray(self.policy(stage, state))

    def distance(self, stage: np.ndarray, state: np.ndarray, action: np.ndarray) -> Float[np.ndarray, "step"]:
        return action_distance(self.space, action, self(stage, state))
