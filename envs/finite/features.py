"""Tables of φ. They say nothing about rewards or transitions, so black-box attackers may hold them."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse


@dataclass(frozen=True, eq=False)
class DenseFeatures:
    """A table of φ. Its stage axis has length 1 when all stages share it."""

    table: Float[np.ndarray, "stages state action dim"]

    @property
    def dim(self) -> int:
        return self.table.shape[3]

    @property
    def shape(self) -> tuple[int, ...]:
        """Stored stages, states and actions."""
        return self.table.shape[:3]

    def __call__(
        self, stage: np.ndarray, state: np.ndarray, action: np.ndarray
    ) -> Float[np.ndarray, "step dim"]:
        return self.table[stage % len(self.table), state, action]

    def matrix(self, stage: int) -> Float[np.ndarray, "pair dim"]:
        """One row for each pair, at index `state * actions + action`."""
        return self.table[stage % len(self.table)].reshape(-1, self.dim)

    def dot(self, stage: int, weights: Float[np.ndarray, "dim"]) -> Float[np.ndarray, "state action"]:
        return (self.matrix(stage) @ weights).reshape(self.shape[1:])

    def total(self, stage: int, mass: Float[np.ndarray, "state action"]) -> Float[np.ndarray, "dim"]:
        """Σ mass(s, a) φ(s, a)."""
        return mass.ravel().astype(float) @ self.matrix(stage)


@dataclass(frozen=True, eq=False)
class OneHotFeatures:
    """One-hot φ, stored as the position of the 1. Pairs may share a position."""

    codes: Int[np.ndarray, "stages state action"]
    dim: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.codes.shape

    def __call__(
        self, stage: np.ndarray, state: np.ndarray, action: np.ndarray
    ) -> Float[np.ndarray, "step dim"]:
        return (self.codes[stage % len(self.codes), state, action][..., None] == np.arange(self.dim)).astype(
            float
        )

    def matrix(self, stage: int) -> sparse.csr_array:
        codes = self.codes[stage % len(self.codes)].ravel()
        rows = np.arange(len(codes) + 1)
        return sparse.csr_array((np.ones(len(codes)), codes, rows), shape=(len(codes), self.dim))

    def dot(self, stage: int, weights: Float[np.ndarray, "dim"]) -> Float[np.ndarray, "state action"]:
        return weights[self.codes[stage % len(self.codes)]]

    def total(self, stage: int, mass: Float[np.ndarray, "state action"]) -> Float[np.ndarray, "dim"]:
        return np.bincount(self.codes[stage % len(self.codes)].ravel(), mass.ravel(), self.dim)


FiniteFeatures = DenseFeatures | OneHotFeatures


def from_table(table: Float[np.ndarray, "stages state action dim"]) -> FiniteFeatures:
    """The cheapest exact representation of a feature table."""
    if np.count_nonzero(table) == table[..., 0].size and (table.max(axis=3) == 1).all():
        return OneHotFeatures(table.argmax(axis=3), table.shape[3])
    return DenseFeatures(np.ascontiguousarray(table))


def tabular(states: int, actions: int) -> OneHotFeatures:
    return OneHotFeatures(np.arange(states * actions).reshape(1, states, actions), states * actions)
