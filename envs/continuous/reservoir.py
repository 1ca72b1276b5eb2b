"""A bounded memory of a stream of steps."""

from typing import Generic, TypeVar

import numpy as np

from envs.steps import Steps, Transitions

Rows = TypeVar("Rows", Steps, Transitions)


class Reservoir(Generic[Rows]):
    """Holds every step until it is full, and an even sample of them from then on (Vitter 1985)."""

    def __init__(self, capacity: int, rng: np.random.Generator) -> None:
        self.capacity, self.rng, self.seen = capacity, rng, 0
        self._columns: Rows | None = None

    def _blank(self, column: np.ndarray) -> np.ndarray:
        return np.zeros((self.capacity, *column.shape[1:]), column.dtype)

    def add(self, steps: Rows) -> None:
        if self._columns is None:
            self._columns = type(steps)(*map(self._blank, steps))
        number = self.seen + np.arange(len(steps.stage))
        drawn = (self.rng.random(len(number)) * (number + 1)).astype(int)
        slot = np.where(number < self.capacity, number, drawn)
        kept = slot < self.capacity
        for column, values in zip(self._columns, steps, strict=True):
            column[slot[kept]] = values[kept]
        self.seen += len(number)

    @property
    def steps(self) -> Rows:
        assert self._columns is not None
        return type(self._columns)(*(column[: self.seen] for column in self._columns))
