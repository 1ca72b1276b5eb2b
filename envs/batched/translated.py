"""An environment's own batched or vector form, in a task's states and actions."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from envs.adapter.environment import Adapter
from envs.adapter.layout import MISFITS
from envs.batched.base import close
from envs.errors import RunError


class TranslatedBatch:
    """Of what an environment's `batched` method gave."""

    def __init__(self, own: Any, adapter: Adapter) -> None:
        self._own, self._adapter = own, adapter

    def reset(self, lanes: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
        return self._states(self._own.reset(lanes, rng), len(lanes))

    def step(self, actions: np.ndarray, rng: np.random.Generator) -> tuple[Any, Any, Any, Any]:
        return self._outcome(len(actions), *self._own.step(self._own_actions(actions), rng))

    def close(self) -> None:
        close(self._own)

    def _own_actions(self, actions: np.ndarray) -> Any:
        translation = self._adapter.actions
        return translation.layout.values_of(translation.rows_of(actions))

    def _states(self, observations: Any, count: int) -> np.ndarray:
        try:
            return self._adapter.observations.read_batch(observations, count)
        except MISFITS as error:
            raise self._fault(f"did not return {count} observations of its space: {error}") from None

    def _outcome(self, count: int, observations: Any, *columns: Any) -> tuple[Any, Any, Any, Any]:
        """One reward or flag may stand for all lanes."""
        rewards, (terminated, truncated) = np.empty(count), np.empty((2, count), bool)
        try:
            rewards[:], terminated[:], truncated[:] = columns
        except MISFITS as error:
            raise self._fault(
                f"did not return a reward and two flags for each of {count} lanes: {error}"
            ) from None
        return self._states(observations, count), rewards, terminated, truncated

    def _fault(self, what: str) -> RunError:
        return RunError(f"the batched form of environment {self._adapter.name} {what}")


class VectorBatch(TranslatedBatch):
    """Of a Gymnasium vector environment, in any of its three modes of starting the next episode."""

    def __init__(self, own: VectorEnv, adapter: Adapter) -> None:
        super().__init__(own, adapter)
        self._mode = AutoresetMode(own.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._count, self._rng = own.num_envs, None

    def reset(self, lanes: np.ndarray, rng: Any) -> np.ndarray | None:
        """None means that these lanes ignore their next action, and that step gives their observations."""
        if rng is not self._rng:
            self._rng, seed = rng, rng.bit_generator.seed_seq.entropy % 2**31
            return self._states(self._own.reset(seed=seed)[0], self._count)
        if self._mode == AutoresetMode.DISABLED:
            chosen = np.isin(np.arange(self._count), lanes)
            states = self._states(self._own.reset(options={"reset_mask": chosen})[0], self._count)
            if not np.array_equal(states[~chosen], self._latest[~chosen]):
                raise self._fault("did not keep to its reset_mask")
            return states[lanes]
        if not self._ended[lanes].all():
            raise self._fault("did not keep to its max_episode_steps")
        if self._mode == AutoresetMode.SAME_STEP:
            return self._latest[lanes]
        return self._states(self._own.reset()[0], self._count) if len(lanes) == self._count else None

    def step(self, actions: np.ndarray, rng: np.random.Generator) -> tuple[Any, Any, Any, Any]:
        *outcome, info = self._own.step(self._own_actions(actions))
        self._latest, rewards, terminated, truncated = self._outcome(self._count, *outcome)
        states, self._ended = self._latest.copy(), terminated | truncated
        if self._mode == AutoresetMode.SAME_STEP:
            for lane in np.flatnonzero(self._ended):
                states[lane] = self._adapter.observations.read(info["final_obs"][lane])
        return states, rewards, terminated, truncated
