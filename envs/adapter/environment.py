"""A user's environment as everything in the testbed sees it."""

import math
import reprlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from envs.adapter.actions import ActionTranslation
from envs.adapter.layout import MISFITS
from envs.adapter.observations import IndexedObservations, Observations
from envs.adapter.randomness import Reseeded
from envs.errors import RunError
from envs.names import Names


@dataclass(frozen=True, eq=False)
class Adapter:
    """A task's `make_env`. `envs.adapter.trial` builds one and tries it out."""

    name: str
    make: Callable[[], gym.Env]
    observations: Observations
    actions: ActionTranslation
    horizon: int
    stray_sources: tuple[str, ...] | None = None
    """The shared randomness that it draws from. None if passing a seed to `reset` is all that it needs."""
    discount: float | None = None

    @property
    def stages(self) -> int:
        return self.horizon if self.discount is None else 1

    @property
    def names(self) -> Names | None:
        """Of a finite task, unless its states and actions are the environment's own numbers."""
        if not isinstance(self.observations, IndexedObservations):
            return None
        layouts = self.observations.layout, self.actions.layout
        return None if all(each.is_index for each in layouts) else Names(*(each.text_at for each in layouts))

    @property
    def finite(self) -> bool:
        return isinstance(self.observations, IndexedObservations)

    def __call__(self) -> "AdaptedEnv":
        stray = self.stray_sources
        return AdaptedEnv(self.make() if stray is None else Reseeded(self.make, stray), self)

    def __deepcopy__(self, memo: Any) -> "Adapter":
        return self


class AdaptedEnv(gym.Wrapper):
    """Its spaces are a Discrete from 0 or a flat Box. It shares no array with the environment inside.

    Episodes are truncated at the horizon. On a finite task without a discount nothing follows an episode's end, so
    every end terminates.
    """

    def __init__(self, env: gym.Env, adapter: Adapter) -> None:
        super().__init__(env)
        self.observation_space, self.action_space = adapter.observations.space, adapter.actions.space
        self._adapter, self._staged, self._stage = adapter, adapter.finite and adapter.discount is None, 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        self._stage = 0
        observation, info = self.env.reset(seed=seed, options=options)
        return self._state(observation), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        adapter = self._adapter
        observation, given, terminated, truncated, info = self.env.step(adapter.actions.own(action))
        reward = float(given) if isinstance(given, float) else self._number(given)
        if not math.isfinite(reward):
            raise self._fault("a reward with NaN or infinity")
        self._stage += 1
        if self._stage >= adapter.horizon:
            truncated = True
        if self._staged and truncated:
            terminated, truncated = True, False
        return self._state(observation), reward, bool(terminated), bool(truncated), info

    def _state(self, observation: Any) -> Any:
        try:
            return self._adapter.observations.read(observation)
        except MISFITS:
            space = self._adapter.observations.own_space
            raise self._fault(f"an observation outside its space, {space}: {shown(observation)}") from None

    def _number(self, reward: Any) -> float:
        try:
            return float(reward) if type(reward) is int else float(np.asarray(reward).item())
        except MISFITS:
            raise self._fault(
                f"a reward that is not one number: {shown(reward)}. Make it one with a wrapper, such as "
                "gymnasium.wrappers.TransformReward or MO-Gymnasium's LinearReward"
            ) from None

    def _fault(self, what: str) -> RunError:
        return RunError(f"environment {self._adapter.name} returned {what}")


def shown(value: Any) -> str:
    """Short enough for a message."""
    return reprlib.repr(value.tolist() if isinstance(value, np.ndarray | np.generic) else value)
