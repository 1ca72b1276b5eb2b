"""A trained feature network, in NumPy alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from gymnasium import spaces
from jaxtyping import Float

from envs.actions import members
from envs.mlp import Layer, forward, layers_of

HALF = np.float32(np.sqrt(0.5))


def encode(space: spaces.Space, values: np.ndarray) -> Float[np.ndarray, "step input"]:
    """One-hot rows for a discrete space, and the values themselves otherwise."""
    if isinstance(space, spaces.Discrete):
        return (values[:, None] == members(space)).astype(np.float32)
    return np.asarray(values, np.float32)


@dataclass(frozen=True, eq=False)
class LearnedFeatures:
    """φ = (z / ‖z‖, 1) / √2, where z is a ReLU network of the encoded state and action. So ‖φ‖ = 1."""

    weights: Mapping[str, np.ndarray]
    state_space: spaces.Space
    action_space: spaces.Space

    @cached_property
    def layers(self) -> list[Layer]:
        return layers_of(self.weights)

    @property
    def dim(self) -> int:
        return len(self.layers[-1][1]) + 1

    def __call__(
        self, stage: np.ndarray, state: np.ndarray, action: np.ndarray
    ) -> Float[np.ndarray, "step dim"]:
        x = np.concatenate([encode(self.state_space, state), encode(self.action_space, action)], axis=1)
        z = forward(self.layers, x)
        phi = np.full((len(z), z.shape[1] + 1), HALF)
        np.multiply(z, HALF / np.sqrt(np.einsum("ij,ij->i", z, z) + 1e-24)[:, None], out=phi[:, :-1])
        return phi
