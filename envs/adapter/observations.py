"""From an environment's observations to a task's states. Reading one that is not of the space raises a misfit."""

from contextlib import suppress
from functools import reduce
from operator import getitem, itemgetter
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from envs.adapter.layout import NUMERIC, Layout, parts_of
from envs.errors import InputError

MAX_WIDTH = 10_000_000
"""Numbers in a flat observation."""


class IndexedObservations:
    """Each observation of a discrete space as its index."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self.own_space = layout, layout.space
        self.space: spaces.Discrete = spaces.Discrete(int(layout.count))
        self._paths = [path for path, _ in layout.parts]
        self._ranges = list(zip(layout.low.astype(int).tolist(), layout.sizes.tolist(), strict=True))
        plain = all(len(path) == 1 and isinstance(part, spaces.Discrete) for path, part in layout.parts)
        self._pick = itemgetter(*(key for (key,) in self._paths)) if plain else self._numbers
        self._known: dict[Any, int] = {}
        """The index of each observation that has been read, under what `_pick` makes of it."""

    def read(self, observation: Any) -> int:
        try:
            return self._known[observation if type(observation) is int else self._pick(observation)]
        except (KeyError, TypeError):
            numbers, index = self._numbers(observation), 0
        for number, (low, size) in zip(numbers, self._ranges, strict=True):
            if not 0 <= number - low < size or number % 1:
                raise ValueError
            index = index * size + number - low
        with suppress(TypeError):
            self._known[observation if type(observation) is int else self._pick(observation)] = int(index)
        return int(index)

    def _numbers(self, observation: Any) -> tuple[Any, ...]:
        numbers = list[Any]()
        for path in self._paths:
            part = reduce(getitem, path, observation)
            numbers += (part,) if type(part) is int else np.asarray(part).ravel().tolist()
        return tuple(numbers)

    def read_batch(self, observations: Any, count: int) -> np.ndarray:
        """Of a batch as in Gymnasium's vector environments."""
        rows = self.layout.rows_of(observations, (count,))
        self.layout.check(rows)
        return self.layout.index_of(rows)

    def as_own(self, state: np.ndarray) -> Any:
        return self.layout.values_of(self.layout.rows_at(state))

    def as_flat(self, state: np.ndarray) -> np.ndarray:
        distinct, places = np.unique(state, return_inverse=True)
        observations = map(self.layout.values_of, self.layout.rows_at(distinct))
        return np.array([spaces.flatten(self.own_space, one) for one in observations])[places]


class FlatObservations:
    """Each observation as a new array, laid out as by `gymnasium.spaces.flatten`."""

    def __init__(self, space: spaces.Space) -> None:
        self.own_space, self._parts = space, list(parts_of(space))
        for path, part in self._parts:
            if not _flattens(part):
                where = "".join(f"[{key!r}]" for key in path)
                raise InputError(
                    f"its observation{where} is a {type(part).__name__}, which cannot be flattened to numbers. "
                    "Drop or encode it with a wrapper, such as gymnasium.wrappers.FilterObservation"
                )
        if (width := spaces.flatdim(space)) > MAX_WIDTH:
            raise InputError(
                f"its observations flatten to {width:,} numbers, and the limit is {MAX_WIDTH:,}. "
                "Shrink them with a wrapper, such as gymnasium.wrappers.TransformObservation"
            )
        self.space: Any = spaces.flatten_space(space)
        self._dtype, self._shape = self.space.dtype, self.space.shape
        self._plain = isinstance(space, spaces.Box) and np.issubdtype(self._dtype, np.floating)

    def read(self, observation: Any) -> np.ndarray:
        if self._plain:
            state = np.array(observation, self._dtype)
        else:
            flat = [_flat(part, reduce(getitem, path, observation)) for path, part in self._parts]
            state = np.concatenate(flat, dtype=self._dtype)
        return state if state.shape == self._shape else state.reshape(self._shape)

    def read_batch(self, observations: Any, count: int) -> np.ndarray:
        """Of a batch as in Gymnasium's vector environments."""
        if self._plain:
            return np.array(observations, self._dtype).reshape(count, -1)
        parts = [(part, reduce(getitem, path, observations)) for path, part in self._parts]
        columns = [[_flat(part, values[n]) for n in range(count)] for part, values in parts]
        return np.concatenate(columns, axis=1, dtype=self._dtype)

    def as_own(self, state: np.ndarray) -> Any:
        space = self.own_space
        if self._plain:
            return np.array(state).reshape((len(state), *(space.shape or ())))
        observations = [spaces.unflatten(space, row) for row in state]
        return concatenate(space, observations, create_empty_array(space, len(state)))

    def as_flat(self, state: np.ndarray) -> np.ndarray:
        return state


Observations = IndexedObservations | FlatObservations


def _flattens(part: spaces.Space) -> bool:
    try:
        return part.is_np_flattenable and spaces.flatdim(part) >= 0
    except NotImplementedError:
        return False


def _flat(part: Any, value: Any) -> Any:
    if not isinstance(part, NUMERIC):
        return spaces.flatten(part, value)
    given = np.asarray(value).reshape(part.shape)
    cast = given.astype(part.dtype, copy=False)
    if cast is not given and cast.dtype.kind != "f" and (cast != given).any():
        raise ValueError
    if isinstance(part, spaces.Box):
        return cast.ravel()
    if not part.contains(cast):
        raise ValueError
    return spaces.flatten(part, cast)
