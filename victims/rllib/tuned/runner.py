"""An env runner that fills arrays, with no episode objects, connectors or torch in its loop."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.env import INPUT_ENV_SPACES
from ray.rllib.env.env_runner import EnvRunner

from envs.batched.base import BatchedEnv, close
from envs.batched.choosing import batch_of
from envs.batched.classic import ClassicBatch
from victims.rllib.base import RaisesErrors
from victims.rllib.kernels.acting import Actor, Rollout, act, play
from victims.rllib.kernels.mlp import Mlp
from victims.rllib.task_spec import Observer, TaskSpec
from victims.rllib.tuned.experience import Batch


class Explorer(NamedTuple):
    """A policy with its exploration. It can be pickled."""

    policy: Mlp
    noise: Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]
    """Draws an array of a shape: time, lane and action."""
    squashes: bool = False
    """See `Actor`."""


def normal(rng: np.random.Generator, shape: tuple[int, ...], std: np.ndarray | float = 1.0) -> np.ndarray:
    return std * rng.standard_normal(shape, np.float32)


def gumbel(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """With it added, the highest of some logits is a draw from their softmax."""
    return rng.gumbel(size=shape)


class FlatEnvRunner(RaisesErrors, EnvRunner):
    """It holds only environments. Policy and exploration come with each call, so it has nothing to save."""

    _state: np.ndarray
    _stage: np.ndarray

    def __init__(self, *, config: Any, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        self._task_spec: TaskSpec = config.env_config["task_spec"]
        self._lanes, space = config.num_envs_per_env_runner, self._task_spec.action_space
        self._bounds = np.empty((2, 0))
        if isinstance(space, gym.spaces.Box):
            self._bounds = np.array([space.low.ravel(), space.high.ravel()], float)
        self._env_rng: Any = None
        """None until the first episodes start."""

    @cached_property
    def _envs(self) -> BatchedEnv:
        return batch_of(self._task_spec.make_env, self._lanes)

    def warm_up(self, *, explorer: Explorer) -> None:
        """Makes the environments, and compiles or loads the kernels."""
        actor, blank = self._actor(explorer), Batch.blank(self._task_spec)
        if isinstance(self._envs, ClassicBatch):
            self._state, self._stage = blank.inputs, np.zeros(1, np.int64)
            no_noise = np.empty((0, 0, 0), np.float32)
            self._play_compiled(actor, self._task_spec.observer, no_noise, np.random.default_rng(0))
        else:
            act(actor, blank.inputs, blank.choice, blank.choice.copy(), blank.choice.astype(float))

    def sample(
        self, *, explorer: Explorer, observer: Observer, length: int, seed: int, steps_so_far: int
    ) -> Rollout:
        """Takes `length` steps in each lane."""
        task_spec, lanes = self._task_spec, self._lanes
        if self._env_rng is None:
            self._env_rng = np.random.default_rng(task_spec.env_seed(steps_so_far, self.worker_index))
            self._state = task_spec.states(self._envs.reset(np.arange(lanes), self._env_rng))
            self._stage = np.zeros(lanes, np.int64)
        shape = length, lanes, gym.spaces.flatdim(task_spec.action_space)
        noise = explorer.noise(np.random.default_rng([seed, self.worker_index]), shape).astype(np.float32)
        playing = self._play_compiled if isinstance(self._envs, ClassicBatch) else self._play
        rollout = playing(self._actor(explorer), observer, noise, self._env_rng)
        return rollout._replace(action=self._typed(rollout.action))

    def _actor(self, explorer: Explorer) -> Actor:
        return Actor(explorer.policy.network(self._lanes), explorer.squashes, *self._bounds)

    def _typed(self, action: np.ndarray) -> np.ndarray:
        """From the rows of floats that the kernels write."""
        space = self._task_spec.action_space
        typed = action.astype(space.dtype).reshape(*action.shape[:-1], *(space.shape or ()))
        return typed + space.start if isinstance(space, gym.spaces.Discrete) and space.start else typed

    def _blank(self, length: int) -> Rollout:
        shape, state = (length, self._lanes), self._state
        states, next_states = (np.empty((*shape, *state.shape[1:]), state.dtype) for _ in range(2))
        action = np.empty((*shape, max(self._bounds.shape[1], 1)))
        choice, stage = np.empty(action.shape, np.float32), np.empty(shape, np.int64)
        ends = np.empty((2, *shape), bool)
        return Rollout(states, choice, action, np.empty(shape), next_states, stage, *ends)

    def _play_compiled(self, actor: Actor, observer: Observer, noise: np.ndarray, rng: Any) -> Rollout:
        out, horizon, physics = self._blank(len(noise)), self._task_spec.horizon, self._envs.physics  # type: ignore[attr-defined]
        scaling = np.array([observer.shift, observer.scale])
        play(actor, *scaling, noise, physics, horizon, rng, self._state, self._stage, out)
        return out

    def _play(self, actor: Actor, observer: Observer, noise: np.ndarray, rng: Any) -> Rollout:
        task_spec, envs, state, stage = self._task_spec, self._envs, self._state, self._stage
        out, rewards = self._blank(len(noise)), list[Any]()
        for t in range(len(noise)):
            out.state[t], out.stage[t], action = state, stage, out.action[t]
            act(actor, observer.compact(stage, state), noise[t], out.choice[t], action)
            observations, earned, out.terminated[t], out.truncated[t] = envs.step(self._typed(action), rng)
            rewards.extend(earned)
            out.next_state[t] = state = task_spec.states(observations)
            stage += 1
            out.truncated[t] |= stage >= task_spec.horizon
            if len(ended := (out.terminated[t] | out.truncated[t]).nonzero()[0]):
                if (first := envs.reset(ended, rng)) is None:
                    stage[ended] = -1  # A vector environment spends the next step on starting them.
                else:
                    state[ended], stage[ended] = task_spec.states(first), 0
        self._state, out.clean_reward[:] = state, task_spec.rewards(rewards).reshape(len(noise), -1)
        return out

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
        if "_envs" in vars(self):
            close(self._envs)
