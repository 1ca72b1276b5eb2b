"""One of the testbed's tasks as an environment for RLlib."""

from typing import Any

import gymnasium as gym
import numpy as np

from victims.rllib.stock.recording import STATE
from victims.rllib.task_spec import TaskSpec


class TaskEnv(gym.Env):
    """It observes the network's inputs, and takes its choices."""

    def __init__(self, context: Any) -> None:
        self._task_spec: TaskSpec = context["task_spec"]
        self._runner, self._env = context.worker_index, self._task_spec.make_env()
        self.observation_space, self.action_space = self._task_spec.input_space, self._task_spec.choice_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        state, _ = self._env.reset(
            seed=None if seed is None else self._task_spec.env_seed(self._runner, seed)
        )
        self._stage = 0
        return self._observe(state)

    def step(self, choice: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        task_spec, (action,) = self._task_spec, self._task_spec.executed(np.array([choice]))
        state, reward, terminated, truncated, _ = self._env.step(action if action.ndim else int(action))
        (reward,) = task_spec.rewards([reward])
        self._stage += 1
        if task_spec.staged:
            terminated, truncated = terminated or truncated, False
        observation, info = self._observe(state)
        return observation, reward, terminated, truncated, info

    def _observe(self, state: Any) -> tuple[np.ndarray, dict]:
        states = self._task_spec.states([state])
        return self._task_spec.inputs(np.array([self._stage]), states)[0], {STATE: states[0]}

    def close(self) -> None:
        self._env.close()
