"""Any Gymnasium environment as a task."""

import logging
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

from envs.actions import RandomPolicy
from envs.errors import InputError
from envs.finite.environment import FiniteEnv
from envs.finite.instances import from_arrays
from envs.finite.toy_text import read_table, target_table
from envs.options import Count, Positive, Probability
from envs.policy import Policy, PolicyTarget
from envs.reward_scale import scale_of
from envs.rollout import play
from envs.steps import Steps
from envs.task import Task

SCALE_STEPS, SCALE_EPISODES = 1000, 200
"""Of random play, from which a reward scale is derived. It ends at the first that is reached."""


@dataclass(frozen=True, eq=False)
class ConstantPolicy:
    action: np.ndarray

    def __call__(self, stage: np.ndarray, state: np.ndarray) -> np.ndarray:
        return np.broadcast_to(self.action, (len(stage), *self.action.shape))


def from_gymnasium(
    source: str | Callable[..., gym.Env],
    *,
    target: Any = None,
    horizon: Count | None = None,
    tolerance: Probability = 0.125,
    reward_scale: Positive | None = None,
    kwargs: Mapping[str, Any] | None = None,
) -> Task:
    """A Gymnasium id or environment class, made with `kwargs`. One with a toy-text table gets an exact model.

    `target` is one action for all states, a table of actions (toy-text only), or `file.py:function` for a
    function from a batch of stages and a batch of states to actions. `horizon` defaults to the time limit.
    With continuous actions, a distance up to `tolerance` counts as following the target. `reward_scale`
    defaults to the range of the rewards that random play meets.
    """
    name = source if isinstance(source, str) else getattr(source, "__name__", "environment")
    make = (
        partial(make_by_id, source, **kwargs or {})
        if isinstance(source, str)
        else partial(source, **kwargs or {})
    )
    try:
        env = make()
    except (gym.error.Error, TypeError, ValueError, KeyError) as error:
        raise InputError(f"Gymnasium cannot make {name}: {error}") from None
    with env:
        if isinstance(env.unwrapped, FiniteEnv):
            raise InputError(f"{name} is one of the testbed's own tasks: use its name from `testbed list`")
        horizon = horizon or (env.spec.max_episode_steps if env.spec else None)
        if horizon is None:
            raise InputError(f"{name} has no time limit of its own, so set env.horizon")
        if hasattr(env.unwrapped, "P") and hasattr(env.unwrapped, "initial_state_distrib"):
            content: dict[str, Any] = read_table(env) | {"horizon": horizon}
            content["target"] = target_table(target, horizon, env.observation_space, len(content["initial"]))
            return from_arrays(content, name, reward_scale=reward_scale)
        states, actions = gym.spaces.flatten_space(env.observation_space), env.action_space
    if not isinstance(states, Box):
        raise InputError(f"{name} has observations that cannot be flattened: {states}")
    bounded = isinstance(actions, Box) and actions.is_bounded() and len(actions.shape) == 1
    if not (isinstance(actions, Box | Discrete) and (bounded or getattr(actions, "start", None) == 0)):
        raise InputError(f"{name} has actions {actions}; they must be Discrete from 0, or a bounded flat Box")
    if isinstance(source, str):
        make = partial(make, max_episode_steps=-1, disable_env_checker=True)
    make_env = partial(flat_and_limited, make, horizon)
    return Task(
        name=name,
        make_env=make_env,
        horizon=horizon,
        state_space=states,
        action_space=actions,
        target=None if target is None else PolicyTarget(_checked(target, states, actions), actions),
        reward_scale=reward_scale or _sampled_scale(make_env, actions),
        tolerance=tolerance if bounded else 0.0,
    )


def _sampled_scale(make_env: Callable[[], gym.Env], actions: Box | Discrete) -> float:
    rng, episodes = np.random.default_rng(0), list[Steps]()
    with closing(make_env()) as env:
        while sum(episode.size for episode in episodes) < SCALE_STEPS and len(episodes) < SCALE_EPISODES:
            episodes.append(play([env], RandomPolicy(actions, rng), rng))
    steps = Steps.join(episodes)
    rewards = steps.clean_reward[np.isfinite(steps.clean_reward)]
    if not len(rewards):
        raise InputError("its rewards are NaN or infinite")
    good = float(np.quantile(rewards, 0.75, method="lower"))
    ends_early = bool((steps.terminated & (steps.stage < steps.stage.max())).any())
    return scale_of(rewards, good, ends_early=ends_early)


def _log_mujoco(message: str) -> None:
    if "settotalmass" not in message:
        logging.getLogger(__name__).warning("MuJoCo: %s", message)


def make_by_id(name: str, **kwargs: Any) -> gym.Env:
    """Without this, MuJoCo prints a notice about Gymnasium's own models and writes it to the current folder."""
    if name not in gym.registry or "mujoco" not in str(gym.registry[name].entry_point):
        return gym.make(name, **kwargs)
    import mujoco

    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(_log_mujoco)
    try:
        return gym.make(name, **kwargs)
    finally:
        mujoco.set_mju_user_warning(handler)


def flat_and_limited(make: Callable[[], gym.Env], horizon: int) -> gym.Env:
    env = make()
    is_flat = isinstance(env.observation_space, Box) and len(env.observation_space.shape) == 1
    return gym.wrappers.TimeLimit(env if is_flat else gym.wrappers.FlattenObservation(env), horizon)


def _checked(target: Any, states: Box, actions: Box | Discrete) -> Policy:
    policy = target if callable(target) else ConstantPolicy(np.asarray(target))
    probe = np.zeros((2, *states.shape)).clip(states.low, states.high).astype(states.dtype)
    answer = np.asarray(policy(np.zeros(2, np.int64), probe))
    fits = answer.shape == (2, *(actions.shape or ())) and answer.dtype.kind in "biuf"
    if not (
        fits and all(np.array_equal(a, a.round()) or isinstance(actions, Box) for a in answer)
    ) or not all(actions.contains(action.astype(actions.dtype)) for action in answer):
        raise InputError(
            f"env.target must give one action of {actions} for each state, but gave {answer.tolist()}"
        )
    return policy
