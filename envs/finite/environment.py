"""A linear MDP as a Gymnasium environment and as a task."""

from functools import partial
from pkgutil import resolve_name
from typing import Any

import gymnasium as gym
import numpy as np

from envs.finite.model import LinearMDP
from envs.policy import FiniteTarget
from envs.task import Task


def draw(rng: np.random.Generator, probabilities: np.ndarray) -> int:
    cumulative = probabilities.cumsum()
    return int(cumulative.searchsorted(rng.random() * cumulative[-1], side="right"))


class FiniteEnv(gym.Env):
    """Observes the state's index, gives the stage in `info`, and terminates at the horizon."""

    def __init__(self, mdp: LinearMDP) -> None:
        self.mdp = mdp
        self.observation_space = gym.spaces.Discrete(mdp.states)
        self.action_space = gym.spaces.Discrete(mdp.actions)
        self._stage = self._state = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self._stage, self._state = 0, draw(self.np_random, self.mdp.initial)
        return self._state, {"stage": 0}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        mdp, h = self.mdp, self._stage
        phi = mdp.features(np.asarray(h), np.asarray(self._state), np.asarray(action))
        reward = float(phi @ mdp.theta[h] + mdp.reward_noise * self.np_random.standard_normal())
        self._stage, self._state = h + 1, draw(self.np_random, phi @ mdp.mu_at(h))
        terminated = bool(self._stage == mdp.horizon or mdp.terminal[self._state])
        return self._state, reward, terminated, False, {"stage": self._stage}


def finite_task(name: str, mdp: LinearMDP, target: FiniteTarget | None, **extras: Any) -> Task:
    """`extras` are further fields of `Task`."""
    return Task(
        name=name,
        make_env=partial(FiniteEnv, mdp),
        horizon=mdp.horizon,
        state_space=gym.spaces.Discrete(mdp.states),
        action_space=gym.spaces.Discrete(mdp.actions),
        model=mdp,
        features=mdp.features,
        target=target,
        **extras,
    )


def make_registered(factory: str, **options: Any) -> gym.Env:
    """The entry point of the ids that `envs` registers with Gymnasium."""
    return resolve_name(factory)(**options).make_env()
