"""From the `env` key to a task."""

import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import gymnasium as gym

from envs.caching.home import is_uri
from envs.errors import InputError, blame, unknown
from envs.finite import instances
from envs.finite.arrays import read_arrays
from envs.gym_task import as_it_is, from_gymnasium
from envs.options import Count, NonNegative, Positive
from envs.task import Task
from testbed.registry import REGISTRY
from testbed.settings import plugins
from testbed.settings.config import Component
from testbed.settings.inputs import COPIES, fingerprint, is_instance_file, names_policy
from testbed.settings.keys import TARGET
from testbed.settings.validation import check_options
from testbed.storage.policies import load_policy


def make_task(env: Component, source: Callable[[], gym.Env] | None = None) -> tuple[Task, dict[str, Any]]:
    """The task, and its options with defaults filled in. One that runs none of the user's code is reused.

    A `source` makes the environment of a user's own trainer, for which `env.name` is only a label.
    """
    if source is not None:
        return _build(env.name, as_it_is, (env.name, source), env.options)
    if callable(env.options.get("target")):
        return _build(env.name, *_factory(env.name), env.options)
    is_file, options = is_instance_file(env.name), json.dumps(env.options, sort_keys=True)
    target = env.options.get("target")
    saved = fingerprint(str(target)) if names_policy(TARGET, target) else None
    if (is_file or ":" not in env.name) and (saved or not isinstance(target, str)):
        return _make(
            env.name, options, (fingerprint(env.name) if is_file else _registration(env.name), saved)
        )
    return _make.__wrapped__(env.name, options)


def _registration(name: str) -> object:
    """Tells a Gymnasium id from what it was before it was registered again."""
    return (spec := gym.registry.get(name)) and (repr(spec), id(spec.entry_point))


@lru_cache(maxsize=2)
def _make(name: str, options_json: str, _fingerprint: object = None) -> tuple[Task, dict[str, Any]]:
    return _build(name, *_factory(name), json.loads(options_json))


def _build(
    name: str, factory: Callable[..., Any], given: tuple[Any, ...], chosen: Mapping[str, Any]
) -> tuple[Task, dict[str, Any]]:
    options = check_options(factory, len(given), chosen, "env")
    arguments = {key: _target(value) if key == "target" else value for key, value in options.items()}
    with blame(name):
        made = factory(*given, **arguments)
        if isinstance(made, Mapping):
            made = _from_content(made, name.rpartition(":")[2])
    if not isinstance(made, Task):
        raise InputError(f"{name} must give a Task or an instance's arrays, or be a gymnasium.Env class")
    if callable(target := options.get("target")):  # It may be a lambda, for which there is no reference.
        options["target"] = f"<{getattr(target, '__name__', type(target).__name__).strip('<>')}>"
    return made, options


def _target(value: Any) -> Any:
    if names_policy(TARGET, value):
        return load_policy(COPIES.get(value, value))
    if isinstance(value, str) and is_uri(value):
        raise InputError(
            "env.target must be on this machine. Copy the run's policy/ or the checkpoint here first"
        )
    return plugins.load(value) if isinstance(value, str) and ":" in value else value


def _factory(name: str) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """What makes the task, and the arguments that come before its options."""
    if name in REGISTRY["env"]:
        return resolve_name(REGISTRY["env"][name].paths[0]), ()
    if is_instance_file(name):
        return from_file, (name,)
    if ":" in name and name.rpartition(":")[2].replace(".", "_").isidentifier():
        own = plugins.load(name)
        return (from_gymnasium, (own,)) if inspect.isclass(own) and issubclass(own, gym.Env) else (own, ())
    if ":" in name:
        plugins.load_module_of(name)  # It registers the id.
        return from_gymnasium, (name.rpartition(":")[2],)
    if name in gym.registry:
        return from_gymnasium, (name,)
    if name.endswith(".py"):
        raise InputError(f"{name}: say what to take from the file, as in {Path(name).name}:make_task")
    error = unknown("env", name, REGISTRY["env"], also=gym.registry)
    raise InputError(f"{error} It also takes a .json or .npz file, a Gymnasium id, or file.py:name.")


def from_file(
    name: str,
    *,
    horizon: Count | None = None,
    reward_noise: NonNegative = 0.0,
    reward_scale: Positive | None = None,
) -> Task:
    """An instance file. `horizon` and `reward_scale` replace the file's own."""
    content = read_arrays(COPIES.get(name, Path(name)))
    is_schedule = "losses" in content  # Its losses lie in [0, 1], so the file states no scale.
    stated = {"horizon": horizon, "reward_scale": None if is_schedule else reward_scale}
    content |= {k: v for k, v in stated.items() if v is not None}
    task = _from_content(content, Path(name).name, reward_noise)
    return replace(task, reward_scale=reward_scale) if reward_scale and is_schedule else task


def _from_content(content: Mapping[str, Any], name: str, reward_noise: float = 0.0) -> Task:
    if "losses" not in content:
        return instances.from_arrays(content, name, reward_noise)
    if reward_noise:
        raise InputError("a schedule of losses takes no reward_noise")
    from envs.adversarial.files import from_arrays

    return from_arrays(content, name)
