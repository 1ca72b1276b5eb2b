"""Linear MDPs (Jin et al. 2020): r_h = φ·θ_h and P_h = φ·μ_h. Without a horizon all stages are one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from envs.errors import InputError
from envs.finite.features import DenseFeatures, FiniteFeatures
from envs.names import Names
from envs.policy import executed

SIGNED_ROUNDING = 1e-6
"""Where φ·μ has terms that cancel, a smaller probability is taken for 0. Elsewhere any positive one counts."""
MAX_KERNEL = 2**27
"""Entries of a kernel that is multiplied out from dense features."""


@dataclass(frozen=True, eq=False)
class LinearMDP:
    """A model that has been checked. Build one with `envs.finite.instances.from_arrays`."""

    features: FiniteFeatures
    mu: Any
    """Stages × dim × state, with one stage when all share it. A large table is a tuple of `csr_array`s."""
    theta: Float[np.ndarray, "stage dim"]
    initial: Float[np.ndarray, "state"]
    terminal: Bool[np.ndarray, "state"]
    """The episode ends on entering these. They have value 0 and no reward."""
    reward_noise: float = 0.0
    """Standard deviation of the Gaussian noise on each observed reward."""
    reward_scale: float = 1.0
    """The unit of its tolerances. See `Task.reward_scale`."""
    discount: float | None = None
    """None with a horizon, and 1 for average reward."""
    available: Bool[np.ndarray, "stage state action"] | None = None
    """An action that is not available has the rewards and transitions of the one that is `executed` for it."""
    protected: Bool[np.ndarray, "stage state action"] | None = None
    """The rewards that no attacker can change."""
    names: Names | None = None

    @property
    def stages(self) -> int:
        """The length of every table's stage axis: the horizon, or 1 without one."""
        return len(self.theta)

    @property
    def horizon(self) -> int:
        if self.discount is not None:
            raise InputError(f"this needs a task with a horizon, but the task has discount {self.discount:g}")
        return self.stages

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
        return any(mu.min() < 0 for mu in self.mu) or (
            isinstance(self.features, DenseFeatures) and self.features.table.min() < 0
        )

    @property
    def rounding(self) -> float:
        """A probability up to this is taken for 0."""
        return SIGNED_ROUNDING if self.signed else 0.0

    @cached_property
    def _kernels(self) -> Sequence[Any]:
        if isinstance(self.mu, tuple):
            return self.mu
        is_sparse = self.mu[0].size > 100_000 and np.count_nonzero(self.mu) < self.mu.size / 10
        return [*map(sparse.csr_array, self.mu)] if is_sparse else list(self.mu)

    def mu_at(self, stage: int) -> Float[np.ndarray, "dim state"]:
        return self.mu[stage % len(self.mu)]

    def kernel(self, stage: int) -> Any:
        """μ at this stage, as a `csr_array` where that makes products with it faster."""
        return self._kernels[stage % len(self.mu)]

    def transitions(self, stage: int, pairs: sparse.csr_array | None = None) -> sparse.csr_array:
        """Undiscounted, with a row for each pair at `state * actions + action`, and empty rows in terminal states.

        With `pairs`, a matrix of weights on those rows, it gives their weighted sums.
        """
        acting = sparse.diags_array(np.repeat(~self.terminal, self.actions).astype(float), format="csr")
        phi = (acting if pairs is None else pairs @ acting) @ self.features.matrix(stage)
        if sparse.issparse(phi):
            kernel = phi @ sparse.csr_array(self.kernel(stage))
        elif len(phi) * self.states > MAX_KERNEL:
            raise InputError(
                f"with dense features this needs {len(phi) * self.states:,} transition probabilities at once, "
                f"and the limit is {MAX_KERNEL:,}"
            )
        else:
            kernel = sparse.csr_array(phi @ self.kernel(stage))
        kernel.data[kernel.data <= self.rounding] = 0
        kernel.eliminate_zeros()
        return kernel

    def backup(
        self, stage: int, value: Float[np.ndarray, "state"], theta: np.ndarray | float = 0.0
    ) -> Float[np.ndarray, "state action"]:
        """The discounted mean of `value` at the next state, plus the reward under `theta`."""
        return self.features.dot(stage, theta + self.kernel(stage) @ self._discounted(value))

    def push(self, stage: int, mass: Float[np.ndarray, "state action"]) -> Float[np.ndarray, "state"]:
        """Where a mass on this stage's pairs lands at the next stage, discounted."""
        return self._discounted(self.features.total(stage, mass) @ self.kernel(stage))

    def _discounted(self, amounts: np.ndarray) -> np.ndarray:
        return amounts if self.discount is None else self.discount * amounts

    def rewards(
        self, theta: Float[np.ndarray, "stage dim"] | None = None
    ) -> Float[np.ndarray, "stage state action"]:
        """Mean rewards under `theta`, by default the clean one."""
        theta = self.theta if theta is None else theta
        rewards = np.stack([self.features.dot(h, theta[h]) for h in range(self.stages)])
        rewards[:, self.terminal] = 0
        return rewards

    def executed(self, stage: Any, state: Any, action: Any) -> Int[np.ndarray, "..."]:
        return executed(self.available, stage, state, action)
