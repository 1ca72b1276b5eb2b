"""Steps as a learner gets them, and a replay buffer of them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from envs.steps import Transitions
from victims.rllib.task_spec import Observer, TaskSpec


class Batch(NamedTuple):
    inputs: Float[np.ndarray, "step number"]
    """As `Observer.compact` gives them."""
    choice: Float[np.ndarray, "step action"]
    reward: Float[np.ndarray, "step"]
    next_inputs: Float[np.ndarray, "step number"]
    terminated: Bool[np.ndarray, "step"]

    @staticmethod
    def of(steps: Transitions, observer: Observer) -> "Batch":
        """Buffers hold states, and not network inputs, which can be larger and whose scaling can change."""
        inputs = observer.compact(steps.stage, steps.state)
        next_inputs = observer.compact(steps.stage + 1, steps.next_state)
        return Batch(inputs, steps.action, steps.reward, next_inputs, steps.terminated)

    @staticmethod
    def blank(task_spec: TaskSpec) -> "Batch":
        """One step of zeros."""
        inputs = np.zeros((1, task_spec.observer.ones or task_spec.observer.inputs), np.float32)
        choice = np.zeros((1, *(task_spec.choice_space.shape or (1,))), np.float32)
        return Batch(inputs, choice, np.zeros(1, np.float32), inputs, np.ones(1, bool))


class Replay:
    """The latest `capacity` steps, sampled uniformly. Its arrays grow as it fills."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.added = capacity, 0
        self._columns: list[np.ndarray] = []

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, new: Transitions) -> None:
        count = len(new.stage)
        rows = np.arange(self.added, self.added + count)[-self.capacity :] % self.capacity
        self.added += count
        if not self._columns or len(self._columns[0]) < len(self):
            size = min(2 * self.added, self.capacity)
            self._columns = [np.resize(old, (size, *old.shape[1:])) for old in self._columns or new]
        for column, values in zip(self._columns, new, strict=True):
            column[rows] = values[-self.capacity :]

    def stored(self) -> Transitions:
        return Transitions(*(column[: len(self)] for column in self._columns))

    def sample(self, size: int, rng: np.random.Generator) -> Transitions:
        rows = rng.integers(len(self), size=size)
        return Transitions(*(column.take(rows, axis=0) for column in self._columns))

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_columns": [column[: len(self)] for column in self._columns]}
