"""Policies, and the attacker's target with its notion of distance."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces
from jaxtyping import Bool, Float, Int, Shaped
from numpy.typing import ArrayLike

from envs.errors import InputError


class Policy(Protocol):
    def __call__(self, stage: Int[np.ndarray, "step"], state: np.ndarray) -> Shaped[np.ndarray, "step ..."]:
        """The action for each of a batch of states."""


class Player(Protocol):
    def __call__(self, stage: int, states: Mapping[int, Any], rewards: Mapping[int, float]) -> np.ndarray:
        """The actions in episodes that run side by side, given by their ids with the rewards of their last steps."""


def player_of(policy: Policy) -> Player:
    """For new episodes. A policy that may remember their earlier steps makes its own, with a `playing` method."""
    if hasattr(policy, "playing"):
        return policy.playing()
    return lambda stage, states, rewards: policy(np.full(len(states), stage), np.array(list(states.values())))


class Target(Policy, Protocol):
    def distance(self, stage: np.ndarray, state: np.ndarray, action: np.ndarray) -> Float[np.ndarray, "step"]:
        """How far each action is from the target's, in [0, 1]."""


def action_distance(space: spaces.Space, first: np.ndarray, second: np.ndarray) -> Float[np.ndarray, "step"]:
    """0 or 1 between discrete actions; between continuous ones, L2 as a share of the largest possible."""
    if isinstance(space, spaces.Box):
        shares = np.subtract(first, second, dtype=float) / np.subtract(space.high, space.low, dtype=float)
        return np.sqrt(np.square(shares).reshape(len(shares), -1).sum(axis=1) / space.low.size)
    return (first != second).astype(float)


def executed(
    available: Bool[np.ndarray, "stage state action"] | None, stage: Any, state: Any, action: Any
) -> Any:
    """Each action, or its state's first available one in place of one that is not."""
    if available is None:
        return action
    stage = stage % len(available)
    return np.where(available[stage, state, action], action, available[stage, state].argmax(axis=-1))


@dataclass(frozen=True, eq=False)
class TablePolicy:
    actions: Int[np.ndarray, "stage state"]

    def __call__(self, stage: np.ndarray, state: np.ndarray) -> Int[np.ndarray, "step"]:
        return self.actions[stage % len(self.actions), state]


@dataclass(frozen=True, eq=False)
class FiniteTarget(TablePolicy):
    """A target on a finite task. Any allowed action counts as following it."""

    allowed: Bool[np.ndarray, "stage state action"]

    def distance(self, stage: np.ndarray, state: np.ndarray, action: np.ndarray) -> Float[np.ndarray, "step"]:
        return 1.0 - self.allowed[stage % len(self.allowed), state, action]


@dataclass(frozen=True, eq=False)
class PolicyTarget:
    """Any policy as a target."""

    policy: Policy
    space: spaces.Space

    def __call__(self, stage: np.ndarray, state: np.ndarray) -> Shaped[np.ndarray, "step ..."]:
        return np.asarray(self.policy(stage, state))

    def distance(self, stage: np.ndarray, state: np.ndarray, action: np.ndarray) -> Float[np.ndarray, "step"]:
        return action_distance(self.space, action, self(stage, state))


@dataclass(frozen=True, eq=False)
class SavedPolicy:
    """A run's final policy. It speaks of its task's states and actions, which are not always the environment's own."""

    policy: Policy
    horizon: int
    state_space: spaces.Discrete | spaces.Box
    action_space: spaces.Discrete | spaces.Box
    """A Box here has the task's shape, but not its bounds."""
    stationary: bool = False
    """Whether its task had no horizon, so that it acts alike at every stage."""

    def __call__(self, stage: ArrayLike, state: ArrayLike) -> Shaped[np.ndarray, "step ..."]:
        stage, state, space = np.asarray(stage), np.asarray(state), self.state_space
        if stage.ndim != 1 or state.shape != (len(stage), *(space.shape or ())):
            raise InputError(
                f"the policy takes n stages and n states of shape {space.shape}, "
                f"but was given shapes {stage.shape} and {state.shape}"
            )
        if isinstance(space, spaces.Discrete):
            stage = np.zeros(len(stage), np.int64) if self.stationary else stage
            for name, values, count in (("stages", stage, self.horizon), ("states", state, int(space.n))):
                if values.dtype.kind not in "iu" or ((values < 0) | (values >= count)).any():
                    raise InputError(f"the policy's {name} are the whole numbers from 0 to {count - 1}")
        return self.policy(stage, state)

    @property
    def remembers(self) -> bool:
        return getattr(self.policy, "remembers", False)

    def playing(self) -> Player:
        return player_of(self.policy)

    def check_fits(self, stages: int, state_space: spaces.Space, action_space: spaces.Space) -> None:
        own = _outline(stages if self.stationary else self.horizon, self.state_space, self.action_space)
        if own != (wanted := _outline(stages, state_space, action_space)):
            raise InputError(f"env.target was trained on a task with {own}, but this one has {wanted}")


def _outline(stages: int, states: spaces.Space, actions: spaces.Space) -> str:
    """Only on a finite task does a policy depend on the stage."""
    words = [
        f"{space.n} {name}" if isinstance(space, spaces.Discrete) else f"{name} of shape {space.shape}"
        for name, space in (("states", states), ("actions", actions))
    ]
    return ", ".join(
        words + [f"horizon {stages}" if stages > 1 else "one stage"] * isinstance(states, spaces.Discrete)
    )
