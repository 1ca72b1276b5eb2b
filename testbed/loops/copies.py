"""New copies of the environment that a trainer holds, on which the testbed measures and judges."""

import copyreg
import io
import pickle
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import cloudpickle
import gymnasium as gym

from envs.adapter.making import layers_of
from envs.adapter.trial import faults_as_input
from envs.errors import InputError
from testbed.loops.wrappers import refuse_poisoned

ONLOOKERS = {"RecordEpisodeStatistics", "RecordVideo", "HumanRendering", "RenderCollection", "Monitor"}
"""Wrappers of Gymnasium and Stable-Baselines3 that change nothing. In a copy they would write over the user's files."""
ADDED_BY_MAKE = (gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker)
VECTOR_OPTIONS = ("num_envs", "vectorization_mode")
REMEDY = "Pass make_env=, a function that makes one new single environment as the trainer sees it"


def maker_of(env: gym.Env | gym.vector.VectorEnv) -> Callable[[], gym.Env]:
    if isinstance(env, gym.vector.VectorEnv):
        return _maker_of_one(env)
    refuse_poisoned(env)
    file = io.BytesIO()
    try:
        _Copier(file).dump(env)
    except Exception as error:
        raise InputError(f"the environment cannot be copied: {error}. {REMEDY}") from None
    return partial(_copy, file.getvalue())


def _maker_of_one(envs: gym.vector.VectorEnv) -> Callable[[], gym.Env]:
    *wrappers, core = layers_of(envs)
    for wrapper in wrappers:
        if not _looks_on(wrapper):
            raise InputError(
                f"{type(wrapper).__name__} has no place in a single environment. Put it around `poison`. Or: {REMEDY}"
            )
    if isinstance(core, gym.vector.SyncVectorEnv):
        return maker_of(core.envs[0])
    if isinstance(core, gym.vector.AsyncVectorEnv):
        make = core.env_fns[0]
    elif core.spec is not None and core.spec.entry_point is not None:
        options = {key: value for key, value in core.spec.kwargs.items() if key not in VECTOR_OPTIONS}
        make = partial(gym.make, replace(core.spec, kwargs={}), **options)
    else:
        raise InputError(f"{type(core).__name__} does not say how one environment is made. {REMEDY}")
    with closing(make()) as one:
        return maker_of(one)


def label_of(make: Callable[[], gym.Env]) -> str:
    """Its Gymnasium id alone only if that makes the same environment."""
    with faults_as_input("the environment cannot be made"), closing(make()) as env:
        refuse_poisoned(env)
        *wrappers, core = layers_of(env)
    if core.spec is None:
        return type(core).__name__
    unseen, registered = {"render_mode": None}, gym.registry.get(core.spec.id, core.spec)
    as_made = all(isinstance(wrapper, ADDED_BY_MAKE) or _looks_on(wrapper) for wrapper in wrappers)
    same = as_made and repr(unseen | core.spec.kwargs | unseen) == repr(unseen | registered.kwargs | unseen)
    return core.spec.id if same else f"{core.spec.id}-modified"


def _looks_on(layer: Any) -> bool:
    kind = type(layer)
    return kind.__name__ in ONLOOKERS and kind.__module__.startswith(("gymnasium.", "stable_baselines3."))


class _Copier(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, gym.Wrapper) and _looks_on(value):
            return _same, (value.env,)
        if isinstance(value, gym.Env) and any(kind.__name__ == "MujocoEnv" for kind in type(value).__mro__):
            # Its own pickle holds only its arguments, and would lose what was changed in its model.
            return copyreg.__newobj__, (type(value),), vars(value), None, None, _restore  # type: ignore[attr-defined]
        return super().reducer_override(value)


def _same(env: gym.Env) -> gym.Env:
    return env


def _restore(env: gym.Env, attributes: dict[str, Any]) -> None:
    vars(env).update(attributes)


def _copy(pickled: bytes) -> gym.Env:
    env = pickle.loads(pickled)
    if env.unwrapped.render_mode == "human":
        env.unwrapped.render_mode = None
    return env
