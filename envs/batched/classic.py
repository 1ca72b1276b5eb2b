"""Gymnasium's Pendulum, CartPole and MountainCars as compiled batches, where nothing but their constants is changed."""

import inspect
from typing import Any

import numpy as np
from gymnasium.envs import classic_control as gymnasium_own

from envs.batched import physics
from envs.batched.physics import Physics

_VALLEY = [[-0.6, 0], [-0.4, 0]]
_SYSTEMS: dict[type, tuple[int, Any]] = {
    gymnasium_own.PendulumEnv: (physics.PENDULUM, [[-np.pi, -1], [np.pi, 1]]),
    gymnasium_own.CartPoleEnv: (physics.CART_POLE, [[-0.05] * 4, [0.05] * 4]),
    gymnasium_own.MountainCarEnv: (physics.MOUNTAIN_CAR, _VALLEY),
    gymnasium_own.Continuous_MountainCarEnv: (physics.CONTINUOUS_MOUNTAIN_CAR, _VALLEY),
}
"""With the bounds of the first state."""


def is_classic(env: Any) -> bool:
    """No wrapper, subclass, replaced method or window."""
    kind = type(env)
    if kind not in _SYSTEMS or env.render_mode == "human" or any(map(callable, vars(env).values())):
        return False
    methods = (member for member in vars(kind).values() if callable(member))
    own = all(inspect.isfunction(m) and m.__code__.co_filename == inspect.getfile(kind) for m in methods)
    return own and getattr(env, "kinematics_integrator", "euler") == "euler"


class ClassicBatch:
    """Of an environment that `is_classic`. Each action is held for `repeat` steps, whose rewards add up."""

    def __init__(self, env: Any, count: int, repeat: int = 1) -> None:
        system, start = _SYSTEMS[type(env)]
        constants = np.array([getattr(env, name) for name in physics.CONSTANTS[system]], float)
        start = np.array(start, float)
        self.physics = Physics(system, constants, repeat, start, np.zeros((count, start.shape[1])))
        self._observations = np.zeros((count, *env.observation_space.shape), np.float32)

    def reset(self, lanes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        physics.restart(self.physics, lanes, rng, self._observations)
        return self._observations[lanes]

    def step(self, actions: np.ndarray, rng: np.random.Generator) -> tuple[Any, Any, Any, Any]:
        count = len(self._observations)
        rewards, terminated = np.empty(count), np.empty(count, bool)
        actions = np.array(actions, float).reshape(count, 1)
        physics.advance(self.physics, actions, self._observations, rewards, terminated)
        return self._observations.copy(), rewards, terminated, np.zeros(count, bool)
