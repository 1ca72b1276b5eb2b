"""The fastest batch that does what a task's own environment does."""

from collections.abc import Callable
from contextlib import closing
from functools import lru_cache, partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from envs.actions import uniform
from envs.adapter.environment import Adapter
from envs.adapter.making import SpecMaker
from envs.adapter.trial import described
from envs.batched.base import BatchedEnv, OneByOne, close
from envs.batched.classic import ClassicBatch, is_classic
from envs.batched.finite import ModelBatch
from envs.batched.translated import TranslatedBatch, VectorBatch
from envs.errors import warn_once
from envs.finite.environment import FiniteEnv

TRIAL_STEPS = 200
"""Of random play, in which one lane of a batch must repeat the single environment."""

BatchMaker = Callable[[int], BatchedEnv]


def batch_of(make_env: Callable[[], gym.Env], count: int) -> BatchedEnv:
    """`count` lanes of a task's `make_env`."""
    return (fast_form(make_env) or partial(OneByOne, make_env))(count)


def fast_form(make_env: Callable[[], gym.Env]) -> BatchMaker | None:
    """None where the copies must be stepped one by one."""
    if isinstance(make_env, partial) and make_env.func is FiniteEnv:
        return partial(ModelBatch, make_env().model)
    return _tried_form(make_env) if isinstance(make_env, Adapter) and make_env.stray_sources is None else None


@lru_cache(maxsize=2)
def _tried_form(adapter: Adapter) -> BatchMaker | None:
    """The runs of one task share the trial."""
    env = adapter.make()
    make = _own_form(_bare(env, adapter.horizon), adapter)
    if make and not (fault := _fault_of(make, adapter)):
        return make
    env.close()
    if make:
        warn_once(f"{adapter.name} is stepped one copy at a time, since its batched form {fault}.")
    return None


def _bare(env: Any, horizon: int) -> gym.Env:
    """Without the wrappers from `gymnasium.make` that change nothing within the horizon."""
    kind = type(env)
    idle = kind in (OrderEnforcing, PassiveEnvChecker) or (
        kind is TimeLimit and env._max_episode_steps >= horizon
    )
    return _bare(env.env, horizon) if idle else env


def _own_form(env: Any, adapter: Adapter) -> BatchMaker | None:
    if "batched" in vars(type(env)):  # One that is inherited knows nothing of what a subclass changes.
        return lambda count: _in_task_terms(env.batched(count), adapter)
    if is_classic(env):
        return partial(ClassicBatch, env)
    maker = adapter.make
    if (
        not isinstance(maker, SpecMaker)
        or not maker.spec.vector_entry_point
        or maker.spec.additional_wrappers
    ):
        return None
    # Only one that takes a time limit can be made to end its episodes at the horizon.
    if maker.spec.max_episode_steps is None or type(env).__module__.startswith("gymnasium."):
        return None
    options = {**maker.kwargs, "max_episode_steps": adapter.horizon}
    return lambda count: VectorBatch(
        gym.make_vec(maker.spec, count, "vector_entry_point", **options), adapter
    )


def _in_task_terms(own: BatchedEnv, adapter: Adapter) -> BatchedEnv:
    return own if isinstance(own, ClassicBatch) else TranslatedBatch(own, adapter)


def _fault_of(make: BatchMaker, adapter: Adapter) -> str | None:
    try:
        batch = make(1)
        with closing(adapter()) as env:
            ours, theirs = _play_both(batch, env, adapter)
        close(batch)
    except Exception as error:
        return f"fails: {described(error)}"
    if np.allclose(ours, theirs, rtol=1e-3, atol=1e-4):
        return None
    return "does not repeat it under the same seed and actions"


def _play_both(batch: BatchedEnv, env: Any, adapter: Adapter) -> tuple[np.ndarray, np.ndarray]:
    """All the numbers that each returns."""
    ours, theirs, stage = list[Any](), list[Any](), 0
    for seed, action in enumerate(uniform(env.action_space, TRIAL_STEPS, np.random.default_rng(0))):
        if not stage:
            rng = np.random.default_rng(seed)
            ours.append(batch.reset(np.arange(1), rng)[0])
            theirs.append(env.reset(seed=seed)[0])
        state, reward, terminated, truncated = (column[0] for column in batch.step(action[None], rng))
        own_state, own_reward, *ends, _ = env.step(action)
        stage += 1
        truncated |= stage == adapter.horizon
        terminated |= truncated and adapter.finite and adapter.discount is None
        ours += state, (reward, terminated, terminated or truncated)
        theirs += own_state, (own_reward, ends[0], any(ends))
        stage *= not any(ends)
    return np.hstack(ours), np.hstack(theirs)
