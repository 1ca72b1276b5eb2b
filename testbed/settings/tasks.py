"""From the `env` key to a task."""

import hashlib
import inspect
import json
from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import gymnasium as gym

from envs.errors import InputError, blame, unknown
from envs.finite import instances
from envs.finite.arrays import read_arrays
from envs.gym_task import from_gymnasium
from envs.options import NonNegative, Positive
from envs.task import Task
from testbed.registry import REGISTRY
from testbed.settings import plugins
from testbed.settings.config import Component
from testbed.settings.keys import FILE, flatten
from testbed.settings.validation import check_options

COPIES: dict[str, Path] = {}
"""On a sweep's workers: where to read each instance file that the config names."""


def make_task(env: Component) -> tuple[Task, dict[str, Any]]:
    """The task, and its options with defaults filled in. One that runs none of the user's code is reused."""
    is_file, options = is_instance_file(env.name), json.dumps(env.options, sort_keys=True)
    if (is_file or ":" not in env.name) and not isinstance(env.options.get("target"), str):
        return _make(env.name, options, is_file and fingerprint(env.name))
    return _make.__wrapped__(env.name, options)


@lru_cache(maxsize=2)
def _make(name: str, options_json: str, _fingerprint: object = None) -> tuple[Task, dict[str, Any]]:
    factory, given = _factory(name)
    options = check_options(factory, len(given), json.loads(options_json), "env")
    arguments = {
        key: plugins.load(v) if key == "target" and isinstance(v, str) and ":" in v else v
        for key, v in options.items()
    }
    with blame(name):
        made = factory(*given, **arguments)
        if isinstance(made, Mapping):
            made = _from_content(made, name.rpartition(":")[2])
    if not isinstance(made, Task):
        raise InputError(f"{name} must give a Task or an instance's arrays, or be a gymnasium.Env class")
    return made, options


def _factory(name: str) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """What makes the task, and the arguments that come before its options."""
    if name in REGISTRY["env"]:
        return resolve_name(REGISTRY["env"][name].paths[0]), ()
    if is_instance_file(name):
        return from_file, (name,)
    if ":" in name and name.rpartition(":")[2].replace(".", "_").isidentifier():
        own = plugins.load(name)
        return (from_gymnasium, (own,)) if inspect.isclass(own) and issubclass(own, gym.Env) else (own, ())
    if name in gym.registry or ":" in name:
        return from_gymnasium, (name,)
    if name.endswith(".py"):
        raise InputError(f"{name}: say what to take from the file, as in {Path(name).name}:make_task")
    error = unknown("env", name, REGISTRY["env"], also=gym.registry)
    raise InputError(f"{error} It also takes a .json or .npz file, a Gymnasium id, or file.py:name.")


def from_file(name: str, *, reward_noise: NonNegative = 0.0, reward_scale: Positive | None = None) -> Task:
    """An instance file. `reward_scale` replaces the file's own, or the one derived from its rewards."""
    content = read_arrays(COPIES.get(name, Path(name)))
    stated = {} if reward_scale is None else {"reward_scale": reward_scale}
    return _from_content(content | stated, Path(name).name, reward_noise)


def _from_content(content: Mapping[str, Any], name: str, reward_noise: float = 0.0) -> Task:
    if "losses" not in content:
        return instances.from_arrays(content, name, reward_noise)
    if reward_noise:
        raise InputError("a schedule of losses takes no reward_noise")
    from envs.adversarial.files import from_arrays

    return from_arrays(content, name)


def is_instance_file(name: str) -> bool:
    match = FILE.fullmatch(name)
    return match is not None and not match["name"]


def fingerprint(value: object) -> str | None:
    """If the value names a file, a digest of its contents."""
    if not (isinstance(value, str) and (match := FILE.fullmatch(value))):
        return None
    path = COPIES.get(value, Path(match["path"]))
    try:
        status = path.stat()
        return _digest(path, status.st_size, status.st_mtime_ns)
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read: {getattr(error, 'strerror', error)}") from None


def fingerprints(settings: Mapping[str, Any]) -> dict[str, str]:
    """A digest of each file that these settings name."""
    values = (value for _, value in flatten(settings))
    return {value: digest for value in values if (digest := fingerprint(value))}


@lru_cache
def _digest(path: Path, _size: int, _modified: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
