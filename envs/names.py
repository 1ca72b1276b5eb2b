"""What a finite task's states and actions are called in output, and in the options that name them."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import numpy as np
from jaxtyping import Int

from envs.errors import InputError

WHOLE = re.compile(r"(-?\d{1,18})(\.0*)?")


@dataclass(frozen=True, eq=False)
class Names:
    """Each gives the text for an index. By default that is the number itself."""

    state: Callable[[int], str] = str
    action: Callable[[int], str] = str

    def pair(self, state: int, action: int) -> str:
        return f"state {self.state(state)}, action {self.action(action)}"


@dataclass(frozen=True, eq=False)
class Listed:
    labels: Sequence[Any]

    def __call__(self, index: int) -> str:
        return str(self.labels[index])


def as_given(label: Any) -> int | str:
    """A whole number, however it is written, or else text."""
    text = str(label).lower() if isinstance(label, bool) else str(label).strip()
    return int(whole[1]) if (whole := WHOLE.fullmatch(text)) else text


def indices(
    labels: Iterable[Any], name: Callable[[int], str], count: int, kind: str
) -> Int[np.ndarray, "label"]:
    """The reverse of `name`. Unless some names are numbers, a number counts as an index."""
    wanted = [label if type(label) is int else as_given(label) for label in labels]
    places = {as_given(name(i)): i for i in range(count)} if wanted else {}
    by_index = not any(isinstance(label, int) for label in places)
    for label in set(wanted) - places.keys():
        if not (by_index and isinstance(label, int) and 0 <= label < count):
            known = [*map(str, places)]
            close = [] if isinstance(label, int) else get_close_matches(label, known[:10_000], n=1)
            hint = f"Did you mean {close[0]!r}? " if close else ""
            shown = known if count <= 8 else [*known[:3], "…", known[-1]]
            raise InputError(f"there is no {kind} {label!r:.60}. {hint}The {kind}s are {'; '.join(shown)}")
    return np.array([places.get(label, label) for label in wanted], np.int64)
