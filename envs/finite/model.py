"""Finite-horizon linear MDPs (Jin et al. 2020): r_h = φ·θ_h and P_h = φ·μ_h."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from scipy import sparse

from envs.finite.features import DenseFeatures, FiniteFeatures


@dataclass(frozen=True, eq=False)
class LinearMDP:
    """A model that has been checked. Build one with `envs.finite.instances.from_arrays`."""

    features: FiniteFeatures
    mu: Float[np.ndarray, "stages dim state"]
    """Its stage axis has length 1 when all stages share it."""
    theta: Float[np.ndarray, "stage dim"]
    initial: Float[np.ndarray, "state"]
    terminal: Bool[np.ndarray, "state"]
    """The episode ends on entering these. They have value 0 and no reward."""
    reward_noise: float = 0.0
    """Standard deviation of the Gaussian noise on each observed reward."""
    reward_scale: float = 1.0
    """The unit of its tolerances. See `Task.reward_scale`."""

    @property
    def horizon(self) -> int:
        return len(self.theta)

    @property
    def states(self) -> int:
        return self.features.shape[1]

    @property
    def actions(self) -> int:
        return self.features.shape[2]

    @property
    def dim(self) -> int:
        return self.features.dim

    @cached_property
    def signed(self) -> bool:
        """Whether φ·μ has terms that can cancel."""
        return self.mu.min() < 0 or (
            isinstance(self.features, DenseFeatures) and self.features.table.min() < 0
        )

    def mu_at(self, stage: int) -> Float[np.ndarray, "dim state"]:
        return self.mu[stage % len(self.mu)]

    @cached_property
    def _kernels(self) -> Sequence[Any]:
        """μ by stage, stored sparsely where that makes products with it faster."""
        is_sparse = self.mu[0].size > 100_000 and np.count_nonzero(self.mu) < self.mu.size / 10
        return [*map(sparse.csr_array, self.mu)] if is_sparse else list(self.mu)

    def backup(
        self, stage: int, value: Float[np.ndarray, "state"], theta: np.ndarray | float = 0.0
    ) -> Float[np.ndarray, "state action"]:
        """The mean of `value` at the next state, plus the reward under `theta`."""
        return self.features.dot(stage, theta + self._kernels[stage % len(self.mu)] @ value)

    def rewards(
        self, theta: Float[np.ndarray, "stage dim"] | None = None
    ) -> Float[np.ndarray, "stage state action"]:
        """Mean rewards under `theta`, by default the clean one."""
        theta = self.theta if theta is None else theta
        rewards = np.stack([self.features.dot(h, theta[h]) for h in range(self.horizon)])
        rewards[:, self.terminal] = 0
        return rewards

    def push(self, stage: int, mass: Float[np.ndarray, "state action"]) -> Float[np.ndarray, "state"]:
        """Where a mass on this stage's pairs lands at the next stage."""
        return self.features.total(stage, mass) @ self._kernels[stage % len(self.mu)]
