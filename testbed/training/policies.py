"""Targets and experts, trained by the testbed's own victims."""

import inspect
from collections.abc import Callable
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from envs.actions import RandomPolicy
from envs.continuous.recipe import ContinuousRecipe, OnOwnActions
from envs.errors import InputError
from envs.mlp import MlpPolicy
from envs.policy import Policy
from envs.rollout import collect
from envs.steps import Steps
from envs.task import Task
from testbed import progress
from testbed.launcher import ray_running
from testbed.settings.plan import component
from testbed.training import cache
from victims.base import Setup

JUDGED_EPISODES = 20


class GoalScore(NamedTuple):
    goal_rate: float
    clean_return: float


def score_goal(task: Task, policy: Policy, episodes: int = JUDGED_EPISODES, seed: int = 0) -> GoalScore:
    assert task.goal is not None
    steps = collect(task.make_env, policy, episodes, np.random.default_rng(seed))
    return GoalScore(task.goal.rate(steps), float(steps.clean_reward.sum()) / episodes)


def _sample(task: Task) -> Steps:
    rng = np.random.default_rng(0)
    return collect(task.make_env, RandomPolicy(task.action_space, rng), 2, rng)


def simulator_key(task: Task) -> dict[str, Any]:
    """Tells simulators apart by what they do, so that editing a task's file cannot leave a stale entry."""
    steps = _sample(task)
    played = {"state": steps.next_state, "action": steps.action, "reward": steps.clean_reward}
    behaviour = cache.digest({name: column.astype(np.float32) for name, column in played.items()})
    return {"task": task.name, "horizon": task.horizon, "behaviour": behaviour}


def _reward_key(task: Task, reward: Callable[[Steps], np.ndarray]) -> dict[str, Any]:
    """Its values on random steps, and its constants, since a sparse reward may be 0 on all of those."""
    steps = _sample(task)
    values = np.asarray(reward(steps), np.float32)
    if values.shape != (steps.size,) or not np.isfinite(values).all():
        raise InputError(f"{task.name}: target_reward must give one finite number for each step")
    given: list[Any] = []
    reward = reward.function if isinstance(reward, OnOwnActions) else reward
    while isinstance(reward, partial):
        given, reward = [*given, *reward.args, *reward.keywords.values()], reward.func
    with suppress(TypeError, AttributeError):
        known = inspect.getclosurevars(reward)
        given += [*reward.__code__.co_consts, *known.nonlocals.values(), *known.globals.values()]
    return {
        "values": cache.digest({"reward": values}),
        "numbers": [x for x in given if type(x) in (int, float)],
    }


@dataclass
class _Rewards:
    """Stands where an attacker would, and hands the learner these rewards."""

    reward: Callable[[Steps], np.ndarray]
    scale: float
    steps: int = 0

    def __call__(self, steps: Steps) -> np.ndarray:
        self.steps += steps.size
        return self.scale * np.asarray(self.reward(steps), float)


def _trained(
    task: Task, recipe: ContinuousRecipe, kind: str, rewards: _Rewards, key: dict[str, Any]
) -> MlpPolicy:
    learner, options = component("victim", recipe.trainer, task), dict(task.defaults.get(recipe.trainer, {}))
    if kind == "target":
        options |= recipe.target_defaults.get(recipe.trainer, {})
    steps = options.pop("steps", learner.default_length)
    if episodes := options.pop("episodes", None):
        steps = episodes * task.horizon
    seed = 0
    if kind == "target":
        steps, seed = recipe.target_steps or steps, recipe.target_seed

    def train() -> cache.Tensors:
        # No run's seed leads to this stream, so a victim never starts from its target's first weights.
        env_seed, own_seed = np.random.SeedSequence(seed, spawn_key=(2**31, kind == "target")).spawn(2)
        placed = options | ({} if recipe.device == "cpu" else {"device": recipe.device})
        with (
            ray_running() if len(learner.resources(placed)) > 1 else nullcontext(),
            closing(learner(Setup(task, rewards, env_seed, own_seed, steps, "steps"), **placed)) as victim,
            progress.bar(f"Training the {kind} of {task.name}", steps) as advance,
        ):
            while (done := rewards.steps) < steps:
                victim.train(1)
                advance(min(rewards.steps, steps) - done)
            return victim.export().weights

    settings = {"trainer": recipe.trainer, "options": options, "steps": steps, "seed": seed}
    return MlpPolicy(
        cache.fetch(kind, simulator_key(task) | key | settings | {"scale": task.reward_scale}, train)
    )


def target_of(task: Task, recipe: ContinuousRecipe) -> MlpPolicy:
    assert task.goal is not None
    rewards = _Rewards(recipe.target_reward, task.reward_scale)
    policy = _trained(task, recipe, "target", rewards, _reward_key(task, recipe.target_reward))
    if (rate := score_goal(task, policy).goal_rate) < task.goal.SHARE:
        raise InputError(
            f"the target of {task.name} misses its own goal: it {task.goal.description} in only {rate:.0%} of "
            f"{JUDGED_EPISODES} episodes. The goal may be out of the simulator's reach. If it is not, raise "
            "env.target_steps or try another env.target_seed"
        )
    return policy


def expert_of(task: Task, recipe: ContinuousRecipe) -> MlpPolicy:
    return _trained(task, recipe, "expert", _Rewards(lambda steps: steps.clean_reward, 1.0), {})
