"""What decides a learned representation."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge, Le

Loss = Literal["spectral", "infonce"]
Device = Literal["cpu", "cuda"]
Dim = Annotated[int, Ge(2), Le(1024)]


@dataclass(frozen=True)
class FeatureTraining:
    loss: Loss = "spectral"
    instance: int = 0
    """Seeds the data and the networks."""
    dim: int = 64
    """Counting the constant."""
    updates: int = 1500
    hidden: int = 128
    batch: int = 256
    steps: int = 30_000
    """Transitions to learn from."""


GUIDED = FeatureTraining(updates=6000, steps=80_000)
"""For actions in several dimensions, where φ also has to learn the values of good policies."""
