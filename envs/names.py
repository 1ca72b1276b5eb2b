"""What a finite task's states and actions are called in output."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Names:
    """Each gives the text for an index. By default that is the number itself."""

    state: Callable[[int], str] = str
    action: Callable[[int], str] = str

    def pair(self, state: int, action: int) -> str:
        return f"state {self.state(state)}, action {self.action(action)}"


@dataclass(frozen=True, eq=False)
class Listed:
    labels: Sequence[str] | np.ndarray

    def __call__(self, index: int) -> str:
        return str(self.labels[index])
