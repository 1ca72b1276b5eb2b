"""Gymnasium's FrozenLake as a tabular MDP, read from its own transition table."""

from functools import partial
from typing import Any, Literal

import gymnasium as gym
import numpy as np

from envs.adapter.actions import translate_actions
from envs.adapter.environment import Adapter
from envs.adapter.layout import Layout
from envs.adapter.observations import IndexedObservations
from envs.adapter.tables import read_table
from envs.errors import InputError
from envs.finite.environment import default_cut_off
from envs.finite.instances import check_size
from envs.gym_task import table_task
from envs.options import Count, DiscountFactor, Index, NonNegative
from envs.representation.finite import with_learned_features
from envs.steps import Steps
from envs.task import Goal, Task

DOWN = 1
_PPO = {"bonus": 0.1, "steps": 60_000}
"""Random play almost never finds the large map's goal. With a long view, a poisoned PPO also learns to end its
penalties in a hole before it learns to avoid them."""


def _enters(cell: int, steps: Steps) -> np.ndarray:
    return (steps.next_state == cell).astype(float)


def frozen_lake(
    *,
    size: Literal[4, 8] = 8,
    slippery: bool = False,
    horizon: Count = 20,
    discount: DiscountFactor | None = None,
    target: Any = None,
    reward_noise: NonNegative = 0.0,
    features: Literal["one-hot", "infonce", "spectral"] = "one-hot",
    instance: Index = 0,
) -> Task:
    """Gymnasium's FrozenLake. The default target walks down, away from the goal.

    `features` can be learned with either loss, and `instance` then picks the representation. With a `discount`,
    `horizon` can only lengthen the episodes.
    """
    if instance and features == "one-hot":
        raise InputError(
            "env.instance picks a learned representation, so it needs env.features=infonce or spectral"
        )
    make = partial(gym.make, "FrozenLake-v1", map_name=f"{size}x{size}", is_slippery=slippery)
    if discount is not None:
        horizon = max(horizon, default_cut_off(discount))
    env: Any = make()
    check_size(horizon, size**2, 4, 4 * size**2)
    goal = None
    if target is None and size == 8:
        goal = Goal("reaches the bottom-left corner", partial(_enters, size * (size - 1)))
    states, actions = IndexedObservations(Layout(env.observation_space)), translate_actions(env.action_space)
    explorers = {"ppo": _PPO | ({"gamma": 0.9} if discount is None else {}), "ctrl-ucb": {"bonus": 0.5}}
    task = table_task(
        read_table(env),
        Adapter("frozen-lake", make, states, actions, horizon, discount=discount),
        DOWN if target is None else target,
        reward_noise=reward_noise,
        reward_scale=1.0,
        goal=goal,
        defaults=explorers if size == 8 else {},
        grid=tuple(b"".join(row).decode() for row in env.unwrapped.desc),
    )
    return task if features == "one-hot" else with_learned_features(task, features, instance)
