"""What a batch of environments is, and the one that serves for any environment."""

from collections.abc import Callable
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
from jaxtyping import Int


class BatchedEnv(Protocol):
    """Copies of an environment, called lanes. Observations and actions have the lane as their first axis.

    All randomness comes from `rng`. Time limits are the caller's affair.
    """

    def reset(self, lanes: Int[np.ndarray, "chosen"], rng: np.random.Generator) -> Any:
        """Starts an episode in each of these lanes, and gives their observations. The first call names all."""

    def step(self, actions: Any, rng: np.random.Generator) -> tuple[Any, Any, Any, Any]:
        """Steps every lane, and gives the observations, the rewards, and which terminated and were truncated."""


class OneByOne:
    """Steps each lane's own environment. They are seeded anew whenever the generator is a new one."""

    def __init__(self, make_env: Callable[[], gym.Env], count: int) -> None:
        self._envs = [make_env() for _ in range(count)]
        self._steps, self._rng = [env.step for env in self._envs], None

    def reset(self, lanes: np.ndarray, rng: Any) -> list[Any]:
        if rng is self._rng:
            return [self._envs[lane].reset()[0] for lane in lanes.tolist()]
        self._rng = rng
        return [self._envs[lane].reset(seed=int(rng.integers(2**63)))[0] for lane in lanes.tolist()]

    def step(self, actions: np.ndarray, rng: np.random.Generator) -> tuple[Any, Any, Any, Any]:
        handed = actions.tolist() if actions.ndim == 1 else actions.copy()  # An environment may write to it.
        results = [step(action) for step, action in zip(self._steps, handed, strict=True)]
        observations, rewards, terminated, truncated, _ = zip(*results, strict=True)
        return observations, rewards, terminated, truncated

    def close(self) -> None:
        for env in self._envs:
            env.close()


def close(batch: BatchedEnv) -> None:
    """A batch need not have a `close`."""
    if hasattr(batch, "close"):
        batch.close()
