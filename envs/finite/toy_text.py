"""Gymnasium's toy-text tasks as tabular MDPs, read from their own transition tables."""

from functools import partial
from typing import Any, Literal

import gymnasium as gym
import numpy as np

from envs.errors import InputError
from envs.finite.instances import from_arrays
from envs.options import Count, Index, NonNegative
from envs.representation.finite import with_learned_features
from envs.steps import Steps
from envs.task import Goal, Task

DOWN = 1


def read_table(env: gym.Env) -> dict[str, Any]:
    """The instance arrays of an environment with a table `P`.

    Rewards are each pair's mean, divided by the largest magnitude in the table. They are never shifted,
    since that would change the value of ending an episode early.
    """
    core: Any = env.unwrapped
    states, actions = int(core.observation_space.n), int(core.action_space.n)
    edges = [
        (s, a, *edge) for s in range(states) for a in range(actions) for edge in core.P[s][a] if edge[0] > 0
    ]
    state, action, probability, successor, reward, ends = map(np.array, zip(*edges, strict=True))
    initial = np.asarray(core.initial_state_distrib, float)
    live = initial > 0
    while not live[onward := successor[live[state] & ~ends]].all():
        live[onward] = True
    # A state that is entered both with and without the end of the episode gets one shared terminal twin.
    if (twinned := ends & live[successor]).any():
        successor[twinned] = states
        states += 1
    transitions, rewards = np.zeros((states, actions, states)), np.zeros((states, actions))
    np.add.at(transitions, (state, action, successor), probability)
    np.add.at(rewards, (state, action), probability * reward / (np.abs(reward).max() or 1))
    return {
        "transitions": transitions,
        "rewards": rewards,
        "initial": np.pad(initial, (0, states - len(initial))),
        "terminal": np.isin(np.arange(states), successor[ends]),
    }


def target_table(target: Any, horizon: int, space: Any, states: int) -> Any:
    """A target as an instance's `target` array: from one action, a table or a policy, over `states` states."""
    if callable(target):
        stage, state = np.indices((horizon, space.n)).reshape(2, -1)
        actions = np.asarray(target(stage, state))
        if actions.shape != stage.shape:
            raise InputError(f"env.target gave shape {actions.shape} for a batch of {len(stage)} states")
        target = actions.reshape(horizon, -1).tolist()
    if isinstance(target, int):
        return [target] * states
    if isinstance(target, list) and states > space.n:  # The terminal twin needs an entry too.
        return [[*row, 0] for row in target] if all(isinstance(row, list) for row in target) else [*target, 0]
    return target


def _enters(cell: int, steps: Steps) -> np.ndarray:
    return (steps.next_state == cell).astype(float)


def frozen_lake(
    *,
    size: Literal[4, 8] = 8,
    slippery: bool = False,
    horizon: Count = 20,
    target: Any = None,
    reward_noise: NonNegative = 0.0,
    features: Literal["one-hot", "infonce", "spectral"] = "one-hot",
    instance: Index = 0,
) -> Task:
    """Gymnasium's FrozenLake. The default target walks down, away from the goal.

    `features` can be learned with either loss, and `instance` then picks the representation.
    """
    if instance and features == "one-hot":
        raise InputError(
            "env.instance picks a learned representation, so it needs env.features=infonce or spectral"
        )
    env: Any = gym.make("FrozenLake-v1", map_name=f"{size}x{size}", is_slippery=slippery)
    goal = None
    if target is None and size == 8:
        goal = Goal("reaches the bottom-left corner", partial(_enters, size * (size - 1)))
    table = target_table(DOWN if target is None else target, horizon, env.observation_space, size**2)
    task = from_arrays(
        read_table(env) | {"horizon": horizon, "target": table},
        "frozen-lake",
        reward_noise,
        reward_scale=1.0,
        goal=goal,
        grid=tuple(b"".join(row).decode() for row in env.unwrapped.desc),
    )
    return task if features == "one-hot" else with_learned_features(task, features, instance)
