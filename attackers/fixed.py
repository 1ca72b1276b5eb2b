"""The shared part of attackers whose change is a fixed function of stage, state and action."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from gymnasium.spaces import Discrete
from jaxtyping import Float

from attackers.base import View
from envs.steps import Quote, Steps


class FixedAttacker(ABC):
    """Define `change`. On finite tasks it is also quoted as a table, which makes compiled victims fast."""

    needs: frozenset[str] = frozenset({"target"})

    def __init__(self, view: View) -> None:
        self.view = view

    @abstractmethod
    def change(self, stage: np.ndarray, state: np.ndarray, action: np.ndarray) -> Float[np.ndarray, "step"]:
        """What to add to each clean reward."""

    def poison(self, steps: Steps) -> Float[np.ndarray, "step"]:
        return steps.clean_reward + self.change(steps.stage, steps.state, steps.action)

    def quote(self) -> Quote | None:
        return self._quote

    @cached_property
    def _quote(self) -> Quote | None:
        states, actions = self.view.state_space, self.view.action_space
        if not (isinstance(states, Discrete) and isinstance(actions, Discrete)):
            return None
        shape = (self.view.stages, int(states.n), int(actions.n))
        return Quote(self.change(*np.indices(shape).reshape(3, -1)).reshape(shape))
