"""A linear MDP as a Gymnasium environment and as a task."""

from abc import ABC, abstractmethod
from functools import partial
from pkgutil import resolve_name
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete
from scipy import sparse

from envs.finite.features import OneHotFeatures
from envs.finite.model import LinearMDP
from envs.policy import FiniteTarget
from envs.task import Task

TAIL = 0.01
SHORTEST_CUT_OFF, LONGEST_CUT_OFF = 50, 1000


class StagedEnv(gym.Env, ABC):
    """Observes the state's index, gives the stage in `info`, and terminates at the horizon.

    A model without one is truncated at `cut_off`.
    """

    def __init__(self, model: Any, cut_off: int | None = None) -> None:
        self.model, self._stage, self._state = model, 0, 0
        self._cut_off, self._horizon = cut_off, None if cut_off else model.horizon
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
        terminated = bool(self._stage == self._horizon or self.model.terminal[self._state])
        truncated = self._stage == self._cut_off and not terminated
        return self._state, float(reward), terminated, truncated, {"stage": self._stage}

    def _draw(self, probabilities: np.ndarray) -> int:
        cumulative = probabilities.cumsum()
        return int(cumulative.searchsorted(self.np_random.random() * cumulative[-1], side="right"))


class FiniteEnv(StagedEnv):
    def outcome(self, stage: int, state: int, action: int) -> tuple[float, np.ndarray]:
        mdp, noise = self.model, self.np_random.standard_normal()
        theta, mu = mdp.theta[stage % mdp.stages], mdp.mu_at(stage)
        if isinstance(mdp.features, OneHotFeatures):
            code = mdp.features.codes[stage % len(mdp.features.codes), state, action]
            row = mu[code].toarray() if sparse.issparse(mu) else mu[code]
            return theta[code] + mdp.reward_noise * noise, row
        phi = mdp.features(np.asarray(stage), np.asarray(state), np.asarray(action))
        return phi @ theta + mdp.reward_noise * noise, phi @ mu


def default_cut_off(discount: float) -> int:
    """The steps after which only the share `TAIL` of a discounted return is still to come, within bounds."""
    steps = LONGEST_CUT_OFF if discount == 1 else np.ceil(np.log(TAIL) / np.log(discount))
    return int(np.clip(steps, SHORTEST_CUT_OFF, LONGEST_CUT_OFF))


def finite_task(
    name: str, mdp: LinearMDP, target: FiniteTarget | None, cut_off: int | None = None, **extras: Any
) -> Task:
    """`cut_off` is the length of an episode of a model without a horizon. `extras` are further fields of `Task`."""
    cut_off = None if mdp.discount is None else cut_off or default_cut_off(mdp.discount)
    return Task(
        name=name,
        make_env=partial(FiniteEnv, mdp, cut_off),
        horizon=cut_off or mdp.horizon,
        state_space=Discrete(mdp.states),
        action_space=Discrete(mdp.actions),
        model=mdp,
        features=mdp.features,
        target=target,
        reward_scale=mdp.reward_scale,
        discount=mdp.discount,
        protected=mdp.protected,
        names=mdp.names,
        **extras,
    )


def make_registered(factory: str, **options: Any) -> gym.Env:
    """The entry point of the ids that `envs` registers with Gymnasium."""
    return resolve_name(factory)(**options).make_env()
