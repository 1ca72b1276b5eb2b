"""Playing a fixed policy in a task's environment."""

from collections.abc import Callable

import gymnasium as gym
import numpy as np

from envs.policy import Policy
from envs.steps import Steps

SIDE_BY_SIDE = 32


def collect(
    make_env: Callable[[], gym.Env],
    policy: Policy,
    episodes: int,
    rng: np.random.Generator,
    first_id: int = 0,
) -> Steps:
    """Whole episodes with ids from `first_id`, one after another. Several are played at once to batch the policy."""
    envs = [make_env() for _ in range(min(episodes, SIDE_BY_SIDE))]
    rows = []
    for first in range(0, episodes, len(envs)):
        ids = range(first, min(first + len(envs), episodes))
        live = {i: envs[i - first].reset(seed=int(rng.integers(2**31)))[0] for i in ids}
        stage = 0
        while live:
            actions = policy(np.full(len(live), stage), np.array(list(live.values())))
            for (i, state), action in zip(list(live.items()), actions, strict=True):
                live[i], reward, terminated, truncated, _ = envs[i - first].step(action)
                rows.append(
                    (state, action, float(reward), live[i], stage, first_id + i, terminated, truncated)
                )
                if terminated or truncated:
                    del live[i]
            stage += 1
    for env in envs:
        env.close()
    steps = Steps(*map(np.array, zip(*rows, strict=True)))
    return steps.select(steps.episode.argsort(kind="stable"))
