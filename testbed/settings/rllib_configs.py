"""RLlib config objects among the settings. Each stands there under a name that says what it holds."""

import hashlib
import inspect
import json
import sys
from collections.abc import Mapping
from dataclasses import is_dataclass
from functools import partial
from typing import Any

from envs.errors import InputError

PREFIX = "rllib:"

_held: dict[str, Any] = {}


def config_class() -> Any:
    """RLlib's `AlgorithmConfig`. Until someone has imported RLlib, a class of which nothing is an instance."""
    module = sys.modules.get("ray.rllib.algorithms.algorithm_config")
    return getattr(module, "AlgorithmConfig", ())


def is_config(value: object) -> bool:
    return isinstance(value, config_class())


def name_of(config: Any) -> str:
    """Such as `rllib:PPO-3fa2c1d0`. Configs that differ in a setting differ in it, and no process changes it."""
    kind = getattr(config.algo_class, "__name__", config.algo_class)
    content = json.dumps(_described(config), sort_keys=True)
    return f"{PREFIX}{kind}-{hashlib.sha256(content.encode()).hexdigest()[:8]}"


def hold(config: Any) -> str:
    """Gives the name under which `held` finds a copy of it."""
    name = name_of(config)
    _held[name] = config.copy(copy_frozen=False)
    return name


def held(name: str) -> Any:
    if name not in _held:
        raise InputError(
            f"{name} was an RLlib config object, which a folder does not keep. Give it again as victim=config in "
            "Python, or use victim=file.py:make_config, which the command line can resume"
        )
    return _held[name]


def _described(value: Any, within: tuple[int, ...] = ()) -> Any:
    """As plain data. Code counts by its name, and by the values that it closes over."""
    if value is None or isinstance(value, str | int | float):
        return value
    if id(value) in within:
        return None
    inner = partial(_described, within=(*within, id(value)))
    if isinstance(value, Mapping):
        return {str(key): inner(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(inner, value)]
    if isinstance(value, set | frozenset):
        return sorted(map(str, map(inner, value)))
    if isinstance(value, partial):
        return inner([value.func, value.args, value.keywords])
    if inspect.isfunction(value):
        constants = [constant for constant in value.__code__.co_consts if not inspect.iscode(constant)]
        closed = inspect.getclosurevars(value).nonlocals
        return [value.__qualname__, value.__code__.co_names, inner([constants, closed, value.__defaults__])]
    if is_config(value) or (is_dataclass(value) and not inspect.isclass(value)):
        return inner({key: item for key, item in vars(value).items() if key != "_is_frozen"})
    if hasattr(value, "tolist") and not inspect.isclass(value):
        return inner(value.tolist())
    plain = not inspect.isclass(value) and " at 0x" not in (text := repr(value))
    return text if plain else getattr(value, "__qualname__", type(value).__qualname__)
