"""Playing a fixed policy in a task's environment."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from jaxtyping import Int

from envs.policy import Policy, executed, player_of
from envs.steps import Steps
from envs.task import Task

SIDE_BY_SIDE = 32
BATCH = 2**16


def tabulated(policy: Policy, task: Task) -> Int[np.ndarray, "stage state"]:
    """What a policy does at each stage and state of a finite task."""
    states, blocks = gym.spaces.flatdim(task.state_space), []
    for first in range(0, cells := task.stages * states, BATCH):
        stage, state = np.divmod(np.arange(first, min(first + BATCH, cells)), states)
        blocks.append(executed(task.available, stage, state, np.asarray(policy(stage, state))))
    return np.concatenate(blocks).reshape(task.stages, states)


def play(
    envs: Sequence[gym.Env],
    policy: Policy,
    rng: np.random.Generator,
    before_step: Callable[[int, dict[int, Any]], None] = lambda stage, states: None,
) -> Steps:
    """One episode in each environment, with its position as its id. They run side by side to batch the policy."""
    live = {i: _kept(env.reset(seed=int(rng.integers(2**31)))[0]) for i, env in enumerate(envs)}
    rows, stage, player, rewards = [], 0, player_of(policy), dict[int, float]()
    while live:
        actions = player(stage, live, rewards)
        before_step(stage, live)
        for (i, state), action in zip(list(live.items()), actions, strict=True):
            observation, reward, terminated, truncated, _ = envs[i].step(action)
            live[i], rewards[i] = _kept(observation), float(reward)
            rows.append((state, action, rewards[i], live[i], stage, i, terminated, truncated))
            if terminated or truncated:
                del live[i]
        stage += 1
    return Steps.of(rows)


def _kept(observation: Any) -> Any:
    """An environment of a hand-made task may write its next observation into the same array."""
    return observation.copy() if isinstance(observation, np.ndarray) else observation


def collect(
    make_env: Callable[[], gym.Env],
    policy: Policy,
    episodes: int,
    rng: np.random.Generator,
    first_id: int = 0,
) -> Steps:
    """Whole episodes with ids from `first_id`, one after another."""
    envs, parts = [make_env() for _ in range(min(episodes, SIDE_BY_SIDE))], []
    for first in range(0, episodes, len(envs)):
        steps = play(envs[: episodes - first], policy, rng)
        parts.append(steps._replace(episode=first_id + first + steps.episode))
    for env in envs:
        env.close()
    steps = Steps.join(parts)
    return steps.select(steps.episode.argsort(kind="stable"))
