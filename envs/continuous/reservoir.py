"""A bounded memory of a stream of steps."""

import numpy as np

from envs.steps import Steps


class Reservoir:
    """Holds every step until it is full, and an even sample of them from then on (Vitter 1985)."""

    def __init__(self, capacity: int, rng: np.random.Generator) -> None:
        self.capacity, self.rng, self.seen = capacity, rng, 0
        self._columns: Steps | None = None

    def add(self, steps: Steps) -> None:
        if self._columns is None:
            self._columns = Steps(*(np.zeros((self.capacity, *c.shape[1:]), c.dtype) for c in steps))
        number = self.seen + np.arange(steps.size)
        drawn = (self.rng.random(steps.size) * (number + 1)).astype(int)
        slot = np.where(number < self.capacity, number, drawn)
        kept = slot < self.capacity
        for column, values in zip(self._columns, steps, strict=True):
            column[slot[kept]] = values[kept]
        self.seen += steps.size

    @property
    def steps(self) -> Steps:
        assert self._columns is not None
        return self._columns.select(slice(self.seen))
