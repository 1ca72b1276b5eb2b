"""Many whole episodes of a fixed policy, played at once."""

import numpy as np

from envs.batched.base import BatchedEnv, close
from envs.batched.choosing import fast_form
from envs.policy import Policy
from envs.rollout import collect
from envs.steps import Steps
from envs.task import Task


def collect_at_once(task: Task, policy: Policy, episodes: int, rng: np.random.Generator) -> Steps:
    """As `envs.rollout.collect`, in a batch where the task has one and the policy has no memory."""
    make = None if hasattr(policy, "playing") else fast_form(task.make_env)
    if make is None:
        return collect(task.make_env, policy, episodes, rng)
    batch = make(episodes)
    steps = _first_episodes(
        batch, task, policy, np.arange(episodes), np.random.default_rng(rng.integers(2**63))
    )
    close(batch)
    return steps.select(steps.episode.argsort(kind="stable"))


def _first_episodes(
    batch: BatchedEnv, task: Task, policy: Policy, lanes: np.ndarray, rng: np.random.Generator
) -> Steps:
    """Lanes whose episode has ended play on, and are not recorded."""
    state, going, rounds = batch.reset(lanes, rng), np.ones(len(lanes), bool), list[Steps]()
    staged = task.finite and task.discount is None
    while going.any():
        stage = np.full(len(lanes), len(rounds))
        action = np.asarray(policy(stage, state))
        after, reward, terminated, truncated = batch.step(action, rng)
        ended, last = terminated | truncated, len(rounds) + 1 == task.horizon
        ends = (ended | last, np.zeros_like(ended)) if staged else (terminated, truncated | last)
        rounds.append(Steps(state, action, reward, after, stage, lanes, *ends).select(going))
        state, going = after, going & ~(ended | last)
        if ended.any() and going.any() and (first := batch.reset(lanes[ended], rng)) is not None:
            state[ended] = first
    return Steps.join(rounds)
