"""An env runner that fills arrays, with no episode objects, connectors or torch in its loop."""

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.env import INPUT_ENV_SPACES
from ray.rllib.env.env_runner import EnvRunner

from victims.rllib.base import RaisesErrors
from victims.rllib.task_spec import Observer, TaskSpec

Explorer = Callable[[np.ndarray, np.random.Generator], np.ndarray]
"""A picklable policy with its exploration noise, from network inputs to choices."""


class Rollout(NamedTuple):
    """Each array's first axes are time and environment."""

    state: np.ndarray
    choice: np.ndarray
    """The policy's own output, before it is clipped and rescaled."""
    action: np.ndarray
    clean_reward: np.ndarray
    next_state: np.ndarray
    stage: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


class FlatEnvRunner(RaisesErrors, EnvRunner):
    """It holds only environments. Policy and randomness come with each call, so it has nothing to save."""

    _state: np.ndarray
    _stage: np.ndarray

    def __init__(self, *, config: Any, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        self._task_spec: TaskSpec = config.env_config["task_spec"]
        self._envs: list[gym.Env] = []

    def sample(
        self, *, explore: Explorer, observer: Observer, length: int, seed: int, steps_so_far: int
    ) -> Rollout:
        """Takes `length` steps in each environment."""
        task_spec, rng = self._task_spec, np.random.default_rng([seed, self.worker_index])
        if not self._envs:
            self._start(steps_so_far)
        envs, state, stage = self._envs, self._state, self._stage
        rows, rewards, terminations, truncations = [], [], [], []
        for _ in range(length):
            choice = explore(observer(stage, state), rng)
            action = task_spec.executed(choice)
            handed = action.tolist() if action.ndim == 1 else action.copy()  # an environment may write to it
            results = [env.step(one) for env, one in zip(envs, handed, strict=True)]
            observations, reward, terminated, truncated, _ = zip(*results, strict=True)
            next_state = task_spec.states(observations)
            rows.append((state, choice, action, next_state, stage))
            rewards += reward
            terminations += terminated
            truncations += truncated
            state, stage = next_state, stage + 1
            if any(terminated) or any(truncated):
                ended = np.flatnonzero(np.logical_or(terminated, truncated))
                state = state.copy()
                state[ended], stage[ended] = task_spec.states([envs[i].reset()[0] for i in ended]), 0
        self._state, self._stage = state, stage
        states, choices, actions, next_states, stages = map(np.array, zip(*rows, strict=True))
        ends = np.array([terminations, truncations], bool).reshape(2, length, -1)
        clean = task_spec.rewards(rewards).reshape(length, -1)
        return Rollout(states, choices, actions, clean, next_states, stages, *ends)

    def _start(self, steps_so_far: int) -> None:
        task_spec, lanes = self._task_spec, range(self.config.num_envs_per_env_runner)
        self._envs = [task_spec.make_env() for _ in lanes]
        seeds = [task_spec.env_seed(steps_so_far, self.worker_index, lane) for lane in lanes]
        self._state = task_spec.states(
            [env.reset(seed=s)[0] for env, s in zip(self._envs, seeds, strict=True)]
        )
        self._stage = np.zeros(len(lanes), np.int64)

    def get_spaces(self) -> dict[str, tuple[gym.Space, gym.Space]]:
        spaces = self._task_spec.input_space, self._task_spec.choice_space
        return {INPUT_ENV_SPACES: spaces, DEFAULT_MODULE_ID: spaces}

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return {}

    def set_state(self, state: dict[str, Any]) -> None:
        pass

    def assert_healthy(self) -> None:
        pass

    def stop(self) -> None:
        for env in self._envs:
            env.close()
