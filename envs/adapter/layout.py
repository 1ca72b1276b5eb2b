"""A Gymnasium space as a row of numbers, however its parts are nested."""

from collections.abc import Iterator
from functools import reduce
from math import prod
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces
from jaxtyping import Int, Shaped

NUMERIC = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
MISFITS = (ValueError, TypeError, LookupError, OverflowError)
"""What reading a value raises when it is not of the space."""


def parts_of(space: spaces.Space, path: tuple = ()) -> Iterator[tuple[tuple, Any]]:
    """The spaces inside its Dicts and Tuples, each with the keys that lead to it."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from parts_of(part, (*path, key))
    else:
        yield path, space


def is_numeric(space: spaces.Space) -> bool:
    return all(isinstance(part, NUMERIC) for _, part in parts_of(space))


def _bounds(part: Any) -> np.ndarray:
    if isinstance(part, spaces.Box):
        low, high = part.low, part.high
    elif isinstance(part, spaces.MultiBinary):
        low, high = np.zeros(part.shape), np.ones(part.shape)
    else:
        low, high = (
            part.start,
            part.start - 1.0 + (part.n if isinstance(part, spaces.Discrete) else part.nvec),
        )
    return np.array([np.ravel(low), np.ravel(high)], float)


class Layout:
    """Of a space that `is_numeric`. Where all parts are discrete, values are counted with the last number fastest."""

    def __init__(self, space: spaces.Space) -> None:
        self.space, self.parts = space, list(parts_of(space))
        self.low, self.high = np.concatenate([_bounds(part) for _, part in self.parts], axis=1)
        self.discrete = all(part.dtype.kind != "f" for _, part in self.parts)
        self.count = prod((self.high - self.low + 1).tolist()) if self.discrete else np.inf
        """How many values there are, as a float."""

    @property
    def sizes(self) -> Int[np.ndarray, "number"]:
        return (self.high - self.low + 1).astype(np.int64)

    @property
    def _strides(self) -> Int[np.ndarray, "number"]:
        return int(self.count) // self.sizes.cumprod()

    def rows_at(self, index: Int[np.ndarray, "value"]) -> Int[np.ndarray, "value number"]:
        return index[:, None] // self._strides % self.sizes + self.low.astype(np.int64)

    @property
    def is_index(self) -> bool:
        """Whether each value is its own index."""
        return isinstance(self.space, spaces.Discrete) and not self.space.start

    def text_at(self, index: int) -> str:
        """Such as `3`, `(6, 2)` or `stock=6, day=2`."""
        numbers, texts = iter(self.rows_at(np.array([index]))[0].tolist()), []
        for path, part in self.parts:
            text = ", ".join(str(next(numbers)) for _ in range(prod(part.shape)))
            text = f"({text})" if part.shape else text
            is_named = any(isinstance(key, str) for key in path)
            texts.append(f"{'.'.join(map(str, path))}={text}" if is_named else text)
        return f"({', '.join(texts)})" if isinstance(self.space, spaces.Tuple) else ", ".join(texts)

    def index_of(self, rows: Shaped[np.ndarray, "value number"]) -> Int[np.ndarray, "value"]:
        return (rows - self.low).astype(np.int64) @ self._strides

    def rows_of(self, values: Any, batch: tuple[int, ...]) -> Shaped[np.ndarray, "value number"]:
        """From values whose parts all have the leading axes `batch`. Raises one of `MISFITS`."""
        columns = []
        for path, part in self.parts:
            array = np.asarray(reduce(getitem, path, values))
            if array.dtype.kind not in "biuf":
                raise ValueError("something other than numbers")
            if array.shape != (*batch, *part.shape):
                raise ValueError(f"shape {array.shape} instead of {(*batch, *part.shape)}")
            rounded = array.astype(part.dtype) if part.dtype.kind == "f" else array
            columns.append(rounded.reshape(prod(batch), prod(part.shape)))
        return np.concatenate(columns, axis=1, dtype=float)

    def check(self, rows: Shaped[np.ndarray, "value number"]) -> None:
        fits = (self.low <= rows) & (rows <= self.high)
        if self.discrete:
            fits &= rows == rows.round()
        if not fits.all():
            raise ValueError(f"the number {rows[~fits][0]:g}")

    def values_of(self, rows: Shaped[np.ndarray, "*batch number"]) -> Any:
        """A new value of the space for one row. For several, a batch of them as in Gymnasium's vector environments."""
        end = 0

        def build(space: Any) -> Any:
            nonlocal end
            if isinstance(space, NUMERIC):
                shape = space.shape or ()
                start, end = end, end + prod(shape)
                return rows[..., start:end].reshape(rows.shape[:-1] + shape).astype(space.dtype)[()]
            if isinstance(space, spaces.Dict):
                return {key: build(part) for key, part in space.items()}
            return tuple(map(build, space))

        return build(self.space)
