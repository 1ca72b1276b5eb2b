"""A digest of how an environment is written, which is the same wherever its class was loaded or sent by value."""

import hashlib
import sys
from collections.abc import Iterator
from contextlib import closing
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from envs.adapter import environment, randomness
from envs.adapter.making import layers_of
from envs.task import Task

EMPTY = CellType()
OWN_LAYERS = (environment.AdaptedEnv, randomness.Reseeded)


def definition_of(task: Task) -> str:
    """Of its attributes, its code and what that code names. An edit to a rare event does not show in a few episodes."""
    found, seen = hashlib.sha256(), dict[int, Any]()
    with closing(task.make_env()) as env:
        env.reset(seed=0)
        layers = [[type(layer), vars(layer)] for layer in layers_of(env) if not isinstance(layer, OWN_LAYERS)]
        for word in _words(layers, seen):
            found.update(word + b"\0")
    return found.hexdigest()[:24]


def _words(value: Any, seen: dict[int, Any]) -> Iterator[bytes]:
    if isinstance(value, np.ndarray) and value.dtype != object:
        yield value.tobytes()
    elif value is None or np.isscalar(value):
        yield repr(value).encode()
    elif isinstance(value, set | frozenset):
        yield from sorted(b"".join(_words(item, seen)) for item in value)
    else:
        for part in _parts(value, seen):
            yield from _words(part, seen)


def _parts(value: Any, seen: dict[int, Any]) -> list[Any]:
    if isinstance(value, list | tuple | dict):
        return list(value.items() if isinstance(value, dict) else value)
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if id(value) in seen:
        return []
    seen[id(value)] = value
    if isinstance(value, property):
        return [value.fget]
    if (inner := _wrapped(value)) is not None:
        return [inner]
    if isinstance(value, FunctionType):
        return [] if _is_installed(value.__code__.co_filename) else _function_parts(value)
    if isinstance(value, type):
        return [
            sorted(filter(_is_written, vars(base).items())) for base in value.__mro__ if _has_own_code(base)
        ]
    return [type(value), getattr(value, "__dict__", None)] if _is_users(value) else []


def _wrapped(value: Any) -> Any:
    """The function inside a decorator, whose own code loses its file name when it is sent by value."""
    if isinstance(value, staticmethod | classmethod):
        return value.__func__
    return getattr(value, "__dict__", {}).get("__wrapped__")


def _function_parts(function: FunctionType) -> list[Any]:
    names = sorted(_names(function.__code__))
    named = [function.__globals__[name] for name in names if name in function.__globals__]
    modules = [each for each in named if isinstance(each, ModuleType)]
    named += [
        vars(module).get(name)
        for module in modules
        if not _is_installed(vars(module).get("__file__") or sys.prefix)
        for name in names
    ]
    cells = [cell.cell_contents for cell in function.__closure__ or () if cell != EMPTY]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, cells, named]


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(
        *(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType))
    )


def _is_installed(file: str) -> bool:
    return file.startswith((sys.prefix, sys.base_prefix, "<frozen")) or "site-packages" in file


def _has_own_code(kind: type) -> bool:
    functions = (member for member in vars(kind).values() if isinstance(member, FunctionType))
    return any(not _is_installed(function.__code__.co_filename) for function in functions)


def _is_users(instance: Any) -> bool:
    return any(map(_has_own_code, type(instance).__mro__))


def _is_written(member: tuple[str, Any]) -> bool:
    """Python and pickling add special attributes of their own to a class."""
    return isinstance(member[1], FunctionType) or not member[0].startswith("__")
