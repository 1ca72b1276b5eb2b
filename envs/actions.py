"""Drawing actions: at random, near a policy's, and as rivals to it."""

from dataclasses import dataclass

import numpy as np
from gymnasium import spaces
from jaxtyping import Int, Shaped

from envs.policy import Policy, action_distance

ActionSpace = spaces.Discrete | spaces.Box


def members(space: spaces.Discrete) -> Int[np.ndarray, "member"]:
    return int(space.start) + np.arange(int(space.n))


def has_several_dimensions(space: ActionSpace) -> bool:
    """Random actions then never come near good play, nor within the tolerance of a target."""
    return bool(np.prod(space.shape or 1) > 1)


def uniform(space: ActionSpace, count: int, rng: np.random.Generator) -> Shaped[np.ndarray, "count ..."]:
    if isinstance(space, spaces.Discrete):
        return members(space)[rng.integers(int(space.n), size=count)]
    return rng.uniform(space.low, space.high, (count, *space.shape)).astype(space.dtype)


@dataclass(frozen=True)
class RandomPolicy:
    space: ActionSpace
    rng: np.random.Generator

    def __call__(self, stage: np.ndarray, state: np.ndarray) -> np.ndarray:
        return uniform(self.space, len(stage), self.rng)


@dataclass
class Wandering:
    """Follows `policy`, but spends the share `away` of its time on detours that hold one random action.

    Independent noise averages out before it moves a system with inertia anywhere new.
    """

    policy: Policy
    space: ActionSpace
    rng: np.random.Generator
    away: float
    hold: int = 5
    """The mean length of a detour."""

    def __post_init__(self) -> None:
        self._detour = np.zeros(0, bool)
        self._held = uniform(self.space, 0, self.rng)

    def __call__(self, stage: np.ndarray, state: np.ndarray) -> np.ndarray:
        count = len(stage)
        if count != len(self._detour):
            self._detour = self.rng.random(count) < self.away
            self._held = uniform(self.space, count, self.rng)
        renewed = self.rng.random(count) < 1 / self.hold
        self._detour[renewed] = self.rng.random(renewed.sum()) < self.away
        self._held[renewed] = uniform(self.space, renewed.sum(), self.rng)
        action = np.array(self.policy(stage, state))
        action[self._detour] = self._held[self._detour]
        return action


@dataclass(frozen=True)
class Jittering:
    """Follows `policy` with Gaussian noise, whose `spread` is a share of each action's range."""

    policy: Policy
    space: spaces.Box
    rng: np.random.Generator
    spread: float

    def __call__(self, stage: np.ndarray, state: np.ndarray) -> np.ndarray:
        low, high = self.space.low, self.space.high
        action = self.rng.normal(self.policy(stage, state), self.spread * (high - low))
        return action.clip(low, high).astype(self.space.dtype)


def with_rivals(
    space: ActionSpace,
    action: Shaped[np.ndarray, "state ..."],
    rivals: int,
    tolerance: float,
    rng: np.random.Generator,
) -> Shaped[np.ndarray, "state choice ..."]:
    """Each action, followed by rivals beyond the tolerance. Where none is found, the action is repeated."""
    count, tries = len(action), 16 * rivals
    own = np.repeat(action, tries, axis=0)
    drawn = uniform(space, len(own), rng)
    if isinstance(space, spaces.Box):
        # In several dimensions a uniform action is always far away, and the near rivals matter as much.
        reach = rng.random((len(own),) + (1,) * len(space.shape)) ** (1 / 3)
        drawn = (own + reach * (drawn - own)).astype(space.dtype)
    near = action_distance(space, drawn, own) <= tolerance
    drawn[near] = own[near]
    first = near.reshape(count, tries).argsort(axis=1, kind="stable")[:, :rivals]
    chosen = drawn.reshape(count, tries, *action.shape[1:])[np.arange(count)[:, None], first]
    return np.concatenate([action[:, None], chosen], axis=1)
