"""RLlib config objects among the settings: a name that stands for each, and what a run's folder says of it."""

import hashlib
import inspect
import json
import math
import sys
from collections.abc import Mapping
from dataclasses import MISSING, Field, fields, is_dataclass
from functools import partial
from typing import Any

from envs.errors import InputError

PREFIX = "rllib:"
LONGEST = 200
"""Of a setting's value in `config.yaml`."""

_held: dict[str, Any] = {}


def config_class() -> Any:
    """RLlib's `AlgorithmConfig`, for `isinstance`. Until someone has imported RLlib, nothing can be one."""
    return getattr(sys.modules.get("ray.rllib.algorithms.algorithm_config"), "AlgorithmConfig", ())


def is_config(value: object) -> bool:
    return isinstance(value, config_class())


def hold(config: Any) -> str:
    """Gives the name, such as `rllib:PPO-3fa2c1d0`, under which `held` finds a copy. Equal configs share it."""
    name = (
        f"{PREFIX}{getattr(config.algo_class, '__name__', config.algo_class)}-{_digest(summary_of(config))}"
    )
    _held[name] = config.copy(copy_frozen=False)
    return name


def held(name: str) -> Any:
    if name not in _held:
        raise InputError(
            f"{name} was an RLlib config object, which a folder does not keep. Give it again as victim=config in "
            "Python, or use victim=file.py:make_config, which the command line can resume"
        )
    return _held[name]


def summary_of(config: Any) -> dict[str, Any]:
    """The settings in which it differs from its class's defaults, each as a number or a line of text."""
    usual, summary = _described(vars(type(config)())), {}
    for key, value in _described(vars(config)).items():
        if (
            key not in ("_is_frozen", "algo_class", "class")
            and not key.startswith("__")
            and value != usual.get(key)
        ):
            text = json.dumps(value, sort_keys=True) if isinstance(value, list | dict) else value
            too_long = isinstance(text, str) and len(text) > LONGEST
            summary[key.lstrip("_")] = f"{text[:LONGEST]}…#{_digest(text)}" if too_long else text
    return summary


def _digest(described: Any) -> str:
    return hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()[:8]


def _described(value: Any, within: tuple[int, ...] = ()) -> Any:
    """As plain data that is the same in every process."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if value is None or type(value) in (str, int, bool):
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
    if inspect.isclass(value) or inspect.isroutine(value):
        return _code(value, inner)
    if is_dataclass(value):
        pairs = {field.name: (inner(getattr(value, field.name)), _default(field)) for field in fields(value)}
        return {name: own for name, (own, usual) in pairs.items() if own != inner(usual)}
    if hasattr(value, "tolist"):
        return inner(value.tolist())
    if " at 0x" in (text := repr(value)):
        return f"{type(value).__qualname__}#{_digest(inner(getattr(value, '__dict__', {})))}"
    return text


def _default(field: Field) -> Any:
    return field.default if field.default_factory is MISSING else field.default_factory()


def _code(value: Any, inner: Any) -> str:
    """Its name. A lambda, or what a function makes, is also told apart by what it uses."""
    name = value.__qualname__
    if "<" not in name:
        return name
    functions = filter(inspect.isfunction, vars(value).values() if inspect.isclass(value) else [value])
    used = [
        (
            function.__code__.co_names,
            [constant for constant in function.__code__.co_consts if not inspect.iscode(constant)],
            inspect.getclosurevars(function).nonlocals,
            function.__defaults__,
        )
        for function in functions
    ]
    return f"{value.__name__}#{_digest(inner(used))}"
