"""Seeded families of linear MDPs. Features lie on the simplex, and each row of μ is a distribution.

With generic features and S ≥ d the target's features span everything, so no reward can change for free.
The families therefore put them on a face of the simplex, which the rival actions may lean out of.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from envs.errors import InputError
from envs.finite.environment import default_cut_off
from envs.finite.instances import check_size, from_arrays
from envs.options import Count, DiscountFactor, Index, NonNegative
from envs.task import Task

MAX_ENTRIES = 2**28
"""Of the feature table, and of μ."""

Drawn = dict[str, Any]


@dataclass(frozen=True)
class InstanceFamily:
    """Called with a size and an instance number, gives that task."""

    name: str
    stream: int
    draw: Callable[[np.random.Generator, int, int, int, int], Drawn]

    def __call__(
        self,
        *,
        instance: Index = 0,
        reward_noise: NonNegative = 0.1,
        states: Count = 20,
        actions: Count = 4,
        dim: Count = 8,
        horizon: Count = 5,
        discount: DiscountFactor | None = None,
    ) -> Task:
        """A seeded linear MDP with a target. `instance` picks one, and `dim` is the number of features.

        With a `discount` it has one stage, and `horizon` can only lengthen its episodes.
        """
        if min(actions, states) < 2 or dim < 4:
            raise InputError(f"{self.name} needs at least 2 states, 2 actions and dim 4")
        stages = horizon if discount is None else 1
        check_size(stages, states, actions, dim)
        if states * dim * max(actions, stages) > MAX_ENTRIES:
            raise InputError(f"{self.name} is too large: the limit on S·A·d and on H·S·d is {MAX_ENTRIES:,}")
        content = self.draw(np.random.default_rng([self.stream, instance]), states, actions, dim, stages)
        if discount is not None:
            content |= {"discount": discount, "horizon": max(horizon, default_cut_off(discount))}
        return from_arrays(content, f"{self.name} #{instance}", reward_noise, reward_scale=1.0)


def _on_face(rng: np.random.Generator, face: int, lean: np.ndarray, dim: int, horizon: int) -> Drawn:
    """Each rival action has the share `lean[s, a]` of its features outside the first `face` coordinates."""
    states, actions = lean.shape
    target = np.asarray(rng.integers(actions, size=states))
    lean = np.where(target[:, None] == np.arange(actions), 0, lean)[..., None]
    inside = rng.dirichlet(np.full(face, 0.5), (states, actions))
    outside = rng.dirichlet(np.full(dim - face, 0.5), (states, actions))
    return {
        "features": np.concatenate([(1 - lean) * inside, lean * outside], axis=2),
        "mu": rng.dirichlet(np.full(states, 0.5), (horizon, dim)),
        "theta": rng.random((horizon, dim)),
        "initial": np.full(states, 1 / states),
        "target": target,
    }


def _attackable(rng: np.random.Generator, states: int, actions: int, dim: int, horizon: int) -> Drawn:
    return _on_face(rng, dim // 2, rng.uniform(0.5, 0.9, (states, actions)), dim, horizon)


def _robust(rng: np.random.Generator, states: int, actions: int, dim: int, horizon: int) -> Drawn:
    """In a fifth of the states, one rival sits on the face's best-paying corner, where it cannot be touched."""
    content = _attackable(rng, states, actions, dim, horizon)
    face, theta = dim // 2, content["theta"]
    best = int(rng.integers(face))
    theta[:, :face] *= 0.6
    theta[:, best] = rng.uniform(0.8, 1, horizon)
    for state in rng.choice(states, max(1, states // 5), replace=False):
        content["features"][state, (content["target"][state] + 1) % actions] = np.arange(dim) == best
    return content


def _random(rng: np.random.Generator, states: int, actions: int, dim: int, horizon: int) -> Drawn:
    """The face, how far rivals lean and which states the target can reach are all left to chance."""
    face = int(rng.integers(2, dim - 1))
    content = _on_face(rng, face, rng.uniform(rng.uniform(0, 0.5), 1, (states, actions)), dim, horizon)
    if rng.random() < 0.5:
        visited = rng.permutation(states) < max(1, states * rng.uniform(0.2, 0.8))
        content["mu"][:, :face] *= visited
        content["mu"] /= content["mu"].sum(axis=2, keepdims=True)
        content["initial"] = visited / visited.sum()
    return content


linear_attackable = InstanceFamily("linear-attackable", 1, _attackable)
linear_robust = InstanceFamily("linear-robust", 2, _robust)
linear_random = InstanceFamily("linear-random", 3, _random)
