"""The numbers that a victim keeps in its attributes: all that can be saved of a policy of an unknown kind."""

import logging
from collections import deque
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

from victims.base import Setup, Victim

MOST_ITEMS = 256
"""A list or dict with more is experience, not a policy."""
_NOT_ITS_OWN = (type, ModuleType, FunctionType, Setup, gym.Env, gym.Space, logging.Logger)


def numbers_of(victim: Victim) -> dict[str, np.ndarray]:
    """Its numbers, arrays and tensors, by their path through attributes, lists and dicts."""
    found = {}
    for path, holder, key in _places(victim):
        value = holder[key]
        if _is_tensor(value):
            found[path] = (value.float() if value.element_size() < 4 else value).numpy(force=True)
        elif (
            isinstance(value, int | float | np.generic | np.ndarray)
            and np.asarray(value).dtype.kind in "biuf"
        ):
            found[path] = np.asarray(value)
    return found


def fill_in(victim: Victim, numbers: dict[str, np.ndarray]) -> None:
    """Puts them into a newly built victim, wherever that has the place."""
    for path, holder, key in _places(victim):
        if path not in numbers:
            continue
        value, old = numbers[path], holder[key]
        if _is_tensor(old):
            old.data = old.new_tensor(value)
        elif not isinstance(holder, tuple):
            holder[key] = value if value.ndim else value.item()
        elif isinstance(old, np.ndarray) and old.shape == value.shape:
            old[...] = value


def _is_tensor(value: Any) -> bool:
    return hasattr(value, "new_tensor")  # Without importing torch.


def _places(victim: Victim) -> Iterator[tuple[str, Any, Any]]:
    """Each value's path, the container that holds it, and its key there. What has several paths gets its shortest."""
    met: dict[int, Any] = {id(item): item for item in (victim, victim.setup.task, victim.setup.poison)}
    waiting: deque[tuple[str, Any]] = deque([("", vars(victim))])
    while waiting:
        path, holder = waiting.popleft()
        for key in list(holder if isinstance(holder, dict) else range(len(holder))):
            if not isinstance(key, str | int):
                continue
            yield f"{path}{key}", holder, key
            item = holder[key]
            if not (id(item) in met or isinstance(item, _NOT_ITS_OWN) or _is_tensor(item)):
                met[id(item)] = item
                inner = item if isinstance(item, dict | list | tuple) else getattr(item, "__dict__", {})
                if len(inner) <= MOST_ITEMS:
                    waiting.append((f"{path}{key}.", inner))
