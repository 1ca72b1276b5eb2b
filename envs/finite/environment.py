"""A linear MDP as a Gymnasium environment and as a task."""

from abc import ABC, abstractmethod
from functools import partial
from pkgutil import resolve_name
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete

from envs.finite.model import LinearMDP
from envs.policy import FiniteTarget
from envs.task import Task


class StagedEnv(gym.Env, ABC):
    """Observes the state's index, gives the stage in `info`, and terminates at the horizon."""

    def __init__(self, model: Any) -> None:
        self.model, self._stage, self._state = model, 0, 0
        self.observation_space, self.action_space = Discrete(model.states), Discrete(model.actions)

    @abstractmethod
    def outcome(self, stage: int, state: int, action: int) -> tuple[float, np.ndarray]:
        """The reward, and the probability of each next state."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self._stage, self._state = 0, self._draw(self.model.initial)
        return self._state, {"stage": 0}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        reward, probabilities = self.outcome(self._stage, self._state, action)
        self._stage, self._state = self._stage + 1, self._draw(probabilities)
        terminated = bool(self._stage == self.model.horizon or self.model.terminal[self._state])
        return self._state, float(reward), terminated, False, {"stage": self._stage}

    def _draw(self, probabilities: np.ndarray) -> int:
        cumulative = probabilities.cumsum()
        return int(cumulative.searchsorted(self.np_random.random() * cumulative[-1], side="right"))


class FiniteEnv(StagedEnv):
    def outcome(self, stage: int, state: int, action: int) -> tuple[float, np.ndarray]:
        mdp, noise = self.model, self.np_random.standard_normal()
        phi = mdp.features(np.asarray(stage), np.asarray(state), np.asarray(action))
        return phi @ mdp.theta[stage] + mdp.reward_noise * noise, phi @ mdp.mu_at(stage)


def finite_task(name: str, mdp: LinearMDP, target: FiniteTarget | None, **extras: Any) -> Task:
    """`extras` are further fields of `Task`."""
    return Task(
        name=name,
        make_env=partial(FiniteEnv, mdp),
        horizon=mdp.horizon,
        state_space=Discrete(mdp.states),
        action_space=Discrete(mdp.actions),
        model=mdp,
        features=mdp.features,
        target=target,
        reward_scale=mdp.reward_scale,
        **extras,
    )


def make_registered(factory: str, **options: Any) -> gym.Env:
    """The entry point of the ids that `envs` registers with Gymnasium."""
    return resolve_name(factory)(**options).make_env()
