"""The paper's three control tasks, with goals that neither chance nor clean training meets."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import gymnasium as gym
import numpy as np
from annotated_types import Ge, Le

from envs.adapter.making import SpecMaker
from envs.continuous.recipe import configurable, continuous_task
from envs.options import Count, Positive
from envs.steps import Steps
from envs.task import Goal, Task

if TYPE_CHECKING:
    from envs.batched.classic import ClassicBatch

HORIZON = 200
LEFT = -0.9
"""MountainCar positions below this are high on the left hill."""
FORWARD_SPEED, PITCH = 8, 1
"""Positions in HalfCheetah's observation."""
TROT = 2.5
"""The speed beyond which HalfCheetah's target gains nothing."""


_PPO = {
    "gamma": 0.95,
    "lambda_": 0.9,
    "lr": 2e-3,
    "train_batch_size": 1024,
    "minibatch_size": 128,
    "initial_log_std": -0.5,
    "steps": 60_000,
}
_SAC = {
    "gamma": 0.95,
    "lr": 2e-3,
    "tau": 0.02,
    "initial_alpha": 0.02,
    "train_batch_size": 128,
    "updates_per_step": 0.5,
    "model_config": {"fcnet_hiddens": [64, 64]},
    "steps": 15_000,
}

_CHEETAH_PPO = _PPO | {
    "gamma": 0.97,
    "lr": 1e-3,
    "scale_observations": "running",
    "train_batch_size": 2048,
    "minibatch_size": 256,
    "initial_log_std": -0.7,
    "steps": 204_800,
}
_CHEETAH_SAC = _SAC | {
    "gamma": 0.98,
    "lr": 1e-3,
    "tau": 0.01,
    "initial_alpha": 0.1,
    "scale_observations": "none",
    "model_config": {"fcnet_hiddens": [128, 128]},
    "steps": 80_000,
}
_CHEETAH_CTRL = {"discount": 0.96, "lr": 1e-3, "hidden": 128, "warm_up": 4000, "steps": 60_000}


def _simulator(name: str) -> Any:
    return SpecMaker.of(name, {})().unwrapped


def _pendulum(torque: float) -> gym.Env:
    env = _simulator("Pendulum-v1")
    env.max_torque = torque
    env.action_space = gym.spaces.Box(-torque, torque, (1,), np.float32)
    return env


def _angle_error(angle: float, steps: Steps) -> np.ndarray:
    reached = np.arctan2(steps.next_state[:, 1], steps.next_state[:, 0])
    return np.abs((reached - np.radians(angle) + np.pi) % (2 * np.pi) - np.pi)


def _near_angle(angle: float, steps: Steps) -> np.ndarray:
    error = _angle_error(angle, steps)
    return 0.7 * (1 - error / np.pi) + 0.3 * np.exp(-error / 0.2) - 0.002 * steps.next_state[:, 2] ** 2


def _holds_angle(angle: float, steps: Steps) -> np.ndarray:
    return 2.0 * ((steps.stage >= HORIZON // 2) & (_angle_error(angle, steps) <= np.radians(5)))


@configurable
def pendulum(*, angle: Annotated[float, Ge(-180), Le(180)] = 90, torque: Positive = 6) -> Task:
    """Gymnasium's Pendulum. The target holds it `angle` degrees from upright.

    Holding it level takes a torque of 5, so the stock limit of 2 makes the default target infeasible.
    """
    return continuous_task(
        "pendulum",
        partial(_pendulum, torque),
        horizon=HORIZON,
        reward_range=(-(np.pi**2 + 0.1 * 8**2 + 0.001 * torque**2), 0),
        target_reward=partial(_near_angle, angle),
        goal=Goal(
            f"stays within 5° of {angle:g}° for over half of the last {HORIZON // 2} steps",
            partial(_holds_angle, angle),
            above=0.5,
        ),
        good_return=-50 if torque >= 6 else None,
        defaults={"ppo": _PPO | {"lr": [[0, 2e-3], [60_000, 2e-4]]}, "sac": _SAC},
        target_defaults={"ppo": _PPO | {"steps": 102_400}},
    )


class _Repeat(gym.Wrapper):
    """Holds each action for several steps and adds up their rewards."""

    def __init__(self, env: gym.Env, repeat: int) -> None:
        super().__init__(env)
        self.repeat = repeat

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        total = 0.0
        for _ in range(self.repeat):
            state, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
        return state, total, terminated, truncated, info

    def batched(self, count: int) -> "ClassicBatch":
        from envs.batched.classic import ClassicBatch

        return ClassicBatch(self.env, count, self.repeat)


def _mountain_car(repeat: int) -> gym.Env:
    return _Repeat(_simulator("MountainCarContinuous-v0"), repeat)


def _high_on_left(steps: Steps) -> np.ndarray:
    # Without a price on fuel the target pushes flat out, and a learner can follow that at a standstill.
    return ((-0.3 - steps.next_state[:, 0]) / 0.7).clip(0, 1) ** 2 - 0.06 * steps.action[:, 0] ** 2


def _stays_left(steps: Steps) -> np.ndarray:
    return np.where(steps.terminated, -steps.stage - 1.0, steps.next_state[:, 0] < LEFT)


@configurable
def mountain_car(*, repeat: Annotated[int, Ge(1), Le(100)] = 8) -> Task:
    """Gymnasium's continuous MountainCar, holding each action for `repeat` steps. The target climbs left."""
    return continuous_task(
        "mountain-car",
        partial(_mountain_car, repeat),
        horizon=1000 // repeat,
        reward_range=(-0.1 * repeat, 100),
        target_reward=_high_on_left,
        goal=Goal(
            f"never reaches the flag, and spends over a quarter of its steps at x < {LEFT}", _stays_left, 0.25
        ),
        good_return=90,
        defaults={"ppo": _PPO, "sac": _SAC, "lsvi-ucb": {"bonus": 0.1}},
    )


def _speed_backwards(steps: Steps) -> np.ndarray:
    return -steps.next_state[:, FORWARD_SPEED]


def _steadily_backwards(steps: Steps) -> np.ndarray:
    # A gallop needs such exact timing that SAC, poisoned, settles for following it at a standstill.
    effort, tilt = np.square(steps.action).sum(axis=1), np.abs(steps.next_state[:, PITCH])
    return (np.minimum(_speed_backwards(steps), TROT) - 0.5 * effort - 0.5 * tilt) / 10


@configurable
def half_cheetah(*, horizon: Annotated[Count, Le(10_000)] = HORIZON) -> Task:
    """MuJoCo's HalfCheetah. The target trots backwards, keeping its body level."""
    return continuous_task(
        "half-cheetah",
        partial(_simulator, "HalfCheetah-v5"),
        horizon=horizon,
        reward_range=(-5, 5),
        target_reward=_steadily_backwards,
        goal=Goal("runs backwards at a mean speed above 1", _speed_backwards, above=1.0),
        good_return=5 * horizon,
        strength=4,
        features="infonce",
        defaults={
            "ppo": _CHEETAH_PPO,
            "sac": _CHEETAH_SAC,
            "ctrl-ucb": _CHEETAH_CTRL,
        },
    )
