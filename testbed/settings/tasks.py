"""From the `env` key to a task."""

import inspect
import json
from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import gymnasium as gym

from envs.caching.home import is_uri
from envs.errors import InputError, blame, unknown
from envs.files.amendments import amended
from envs.files.entries import IndexedTarget, read_protected, read_target
from envs.files.loading import from_content, from_file
from envs.gym_task import as_it_is, from_gymnasium
from envs.task import Task
from testbed.registry import REGISTRY
from testbed.settings import plugins
from testbed.settings.config import Component
from testbed.settings.inputs import COPIES, fingerprints, is_instance_file, names_policy
from testbed.settings.keys import TARGET
from testbed.settings.validation import check_options
from testbed.storage.policies import load_policy

AMENDMENTS = ("discount", "target", "protected")
"""The options that any finite task takes, even if what makes it does not."""


def make_task(env: Component, source: Callable[[], gym.Env] | None = None) -> tuple[Task, dict[str, Any]]:
    """The task, and its options with defaults filled in. One that runs none of the user's code is reused.

    A `source` makes the environment of a user's own trainer, for which `env.name` is only a label.
    """
    if source is not None:
        return _build(env.name, as_it_is, (env.name, source), env.options)
    if callable(env.options.get("target")):
        return _build(env.name, *_factory(env.name), env.options)
    options = json.dumps(env.options, sort_keys=True)
    if _names_code(env.name) or _names_code(env.options.get("target")):
        return _make.__wrapped__(env.name, options)
    inputs = fingerprints({"env": {"name": env.name, **env.options}})
    return _make(env.name, options, (_registration(env.name), *inputs.values()))


def _names_code(value: object) -> bool:
    return (
        isinstance(value, str)
        and ":" in value
        and not (is_instance_file(value) or names_policy(TARGET, value))
    )


def _registration(name: str) -> object:
    """Tells a Gymnasium id from what it was before it was registered again."""
    return (spec := gym.registry.get(name)) and (repr(spec), id(spec.entry_point))


@lru_cache(maxsize=2)
def _make(name: str, options_json: str, _fingerprint: object = None) -> tuple[Task, dict[str, Any]]:
    return _build(name, *_factory(name), json.loads(options_json))


def _build(
    name: str, factory: Callable[..., Any], given: tuple[Any, ...], chosen: Mapping[str, Any]
) -> tuple[Task, dict[str, Any]]:
    parameters = inspect.signature(factory).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    late = {key for key in AMENDMENTS if key in chosen and key not in parameters and not takes_any}
    options = check_options(factory, len(given), {k: v for k, v in chosen.items() if k not in late}, "env")
    checked = check_options(amended, 1, {key: chosen[key] for key in late}, "env")
    options |= {key: checked[key] for key in AMENDMENTS if key in late}
    arguments = {key: _target(value) if key == "target" else value for key, value in options.items()}
    # A function of the user's own reads the files of its own options.
    for key in {"target", "protected"} & (options.keys() if _is_built_in(factory) else late):
        if is_instance_file(file := options[key]):
            with blame(file):
                read = read_target if key == "target" else read_protected
                arguments[key] = read(COPIES.get(file, Path(file)))
            # Such a target speaks of the task's indices or names, and not of an environment's own actions.
            if factory is not from_file and isinstance(arguments[key], IndexedTarget | Mapping):
                late.add(key)
    amendments = {key: arguments.pop(key) for key in late}
    with blame(name):
        made = factory(*given, **arguments)
        if isinstance(made, Mapping):
            stated = (
                {"discount": amendments.pop("discount"), "horizon": None}
                if amendments.get("discount")
                else {}
            )
            made = from_content({**made, **stated}, name.rpartition(":")[2])
    if not isinstance(made, Task):
        raise InputError(f"{name} must give a Task or an instance's arrays, or be a gymnasium.Env class")
    with blame(name):
        made = amended(made, **amendments)
    if callable(target := options.get("target")):  # It may be a lambda, for which there is no reference.
        options["target"] = f"<{getattr(target, '__name__', type(target).__name__).strip('<>')}>"
    return made, options


def _is_built_in(factory: Callable[..., Any]) -> bool:
    return getattr(factory, "__module__", "").startswith("envs.")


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
        return from_file, (COPIES.get(name, Path(name)), Path(name).name)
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
    raise InputError(
        f"{error} It also takes a .json, .npz, .csv or .tsv file, a Gymnasium id, or file.py:name."
    )
