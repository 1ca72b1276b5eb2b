"""From a task's actions to an environment's own, and back."""

from typing import Any

import numpy as np
from gymnasium import spaces

from envs.adapter.layout import Layout, is_numeric
from envs.errors import InputError

MAX_COMBINATIONS = 4096
"""Of actions with several discrete parts, or of an integer Box."""
WHOLE = (int, np.integer)


class IndexedActions:
    """Each action of a discrete space as its index."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self._start, self._count = layout, int(layout.low[0]), int(layout.count)
        self.space: spaces.Discrete = spaces.Discrete(self._count)
        self._rows = (
            None if isinstance(layout.space, spaces.Discrete) else self.rows_of(np.arange(self._count))
        )

    def own(self, action: Any) -> Any:
        return int(action) + self._start if self._rows is None else self.layout.values_of(self._rows[action])

    def read(self, own: Any) -> int:
        """The reverse of `own`. Raises one of `MISFITS`."""
        if (
            self._rows is None
            and isinstance(own, WHOLE)
            and 0 <= (index := int(own) - self._start) < self._count
        ):
            return index
        return int(self.from_rows(self.layout.rows_of(own, ()))[0])

    def read_batch(self, own: Any, count: int) -> np.ndarray:
        if count == 1 and self._rows is None and type(own) is np.ndarray and own.shape == (1,):
            return np.array((self.read(own.item()),))
        return self.from_rows(self.layout.rows_of(own, (count,)))

    def rows_of(self, action: np.ndarray) -> np.ndarray:
        return self.layout.rows_at(action)

    def from_rows(self, rows: np.ndarray) -> np.ndarray:
        self.layout.check(rows)
        return self.layout.index_of(rows)


class FlatActions:
    """Boxes as one flat Box. Whole numbers each get an interval of width 1, and are rounded."""

    def __init__(self, layout: Layout) -> None:
        self.layout, own = layout, layout.space
        dtype: Any = np.result_type(np.float32, *(part.dtype for _, part in layout.parts))
        low, high = layout.low - layout.discrete / 2, layout.high + layout.discrete / 2
        self.space = spaces.Box(low.astype(dtype), high.astype(dtype), dtype=dtype)
        self._plain = (own.shape, own.dtype) == (self.space.shape, dtype)

    def own(self, action: Any) -> Any:
        """Always a new array, since an environment may keep it or write to it."""
        if self._plain:
            return np.array(action, self.space.dtype)
        return self.layout.values_of(self.rows_of(np.asarray(action)))

    def read(self, own: Any) -> np.ndarray:
        """The reverse of `own`, held to the bounds. Raises one of `MISFITS`."""
        if self._plain:
            return self._clipped(np.asarray(own, self.space.dtype).reshape(self.space.shape))
        return self.from_rows(self.layout.rows_of(own, ()))[0]

    def read_batch(self, own: Any, count: int) -> np.ndarray:
        if self._plain and type(own) is np.ndarray and own.shape == (count, len(self.space.low)):
            return self._clipped(own.astype(self.space.dtype, casting="same_kind"))
        return self.from_rows(self.layout.rows_of(own, (count,)))

    def _clipped(self, action: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(action, self.space.low), self.space.high)

    def rows_of(self, action: np.ndarray) -> np.ndarray:
        return action.round().clip(self.layout.low, self.layout.high) if self.layout.discrete else action

    def from_rows(self, rows: np.ndarray) -> np.ndarray:
        return rows.clip(self.layout.low, self.layout.high).astype(self.space.dtype)


ActionTranslation = IndexedActions | FlatActions


def translate_actions(space: spaces.Space) -> ActionTranslation:
    if not is_numeric(space):
        raise _refusal(space, "are not made of numbers", "maps a Discrete or a Box onto them")
    layout = Layout(space)
    if isinstance(space, spaces.Discrete) or layout.count <= MAX_COMBINATIONS:
        return IndexedActions(layout)
    if not layout.discrete and any(part.dtype.kind != "f" for _, part in layout.parts):
        raise _refusal(space, "mix discrete and continuous parts", "makes them all of one kind")
    if not all(isinstance(part, spaces.Box) for _, part in layout.parts):
        fault = f"have {layout.count:.4g} combinations, and the limit is {MAX_COMBINATIONS:,}"
        raise _refusal(space, fault, "offers fewer, or rounds a Box")
    actions = FlatActions(layout)
    with np.errstate(over="ignore"):
        widths = actions.space.high - actions.space.low
    if not (all(part.is_bounded() for _, part in layout.parts) and ((widths > 0) & (widths < np.inf)).all()):
        raise _refusal(space, "need finite bounds, each low below its high", "declares such bounds")
    return actions


def _refusal(space: spaces.Space, fault: str, remedy: str) -> InputError:
    return InputError(
        f"its actions, {space}, {fault}. Add a wrapper that {remedy}, such as gymnasium.wrappers.TransformAction"
    )
