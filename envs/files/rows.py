"""A task given as one row for each transition, in a table or as the columns of an array file."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int
from scipy import sparse

from envs.errors import InputError, blame
from envs.files.cells import Cells
from envs.finite.arrays import Arrays
from envs.finite.instances import check_size
from envs.names import Listed, Names, indices

LABELS = ("state", "action", "next_state")
NEEDED, OPTIONAL = (*LABELS, "reward"), ("probability", "done", "protected")
END = "(end)"
"""The state that is added for transitions that end an episode in a state in which others go on."""


def read_rows(path: Path) -> dict[str, Any]:
    cells = Cells(path, NEEDED, OPTIONAL)
    flags = {column: cells.flags(column) for column in ("done", "protected") if column in cells}
    return (
        {column: cells.labels(column) for column in LABELS} | cells.numbers("probability", "reward") | flags
    )


def checked_rows(content: Mapping[str, Any]) -> dict[str, Any]:
    """The same from an array file, whose other keys are kept."""
    for key in sorted(content.keys() & {"transitions", "rewards", "available", "terminal"}):
        raise InputError(f"{key!r} cannot stand beside rows of transitions, which decide it")
    columns = {key: content[key] for key in (*NEEDED, *OPTIONAL) if key in content}
    arrays = Arrays(columns, columns)
    checked: dict[str, Any] = {"reward": arrays.numbers("reward", "rows")}
    for key in (key for key in OPTIONAL if key in arrays):
        checked[key] = arrays.numbers(key, "rows") if key == "probability" else arrays.flags(key, "rows")
    for key in LABELS:
        checked[key] = pd.Categorical(arrays.labels(key, "rows"))
    return {**content, **checked}


def as_arrays(rows: Mapping[str, Any], terminal: Any = None) -> tuple[dict[str, Any], Names | None]:
    """An instance's arrays. `terminal` names the states on entering which an episode ends."""
    (state, onward), states = _numbered(rows["state"], rows["next_state"])
    (action,), actions = _numbered(rows["action"])
    names = Names(Listed(states), Listed(actions))
    done = rows.get("done", np.zeros(len(state))) == 1
    acts, ends = np.bincount(state, minlength=len(states)) > 0, np.zeros(len(states), bool)
    with blame("env.terminal"):
        ends[
            indices(
                [] if terminal is None else np.ravel(np.array(terminal, object)),
                names.state,
                len(states),
                "state",
            )
        ] = True
    ends[onward[done & ~acts[onward]]] = True
    if len(idle := np.flatnonzero(~acts & ~ends)):
        listed = json.dumps([states[i] for i in idle[:10]], ensure_ascii=False)
        raise InputError(
            f"state {states[idle[0]]} has no rows of its own. If that is no slip and episodes end there, "
            f"set env.terminal='{listed}'"
        )
    if (leaving := done & ~ends[onward]).any():
        onward, ends = np.where(leaving, len(states), onward), np.append(ends, True)
        states.append(END)

    shape, pair = (len(states), len(actions)), state * len(actions) + action
    check_size(1, *shape, 1)
    chance = rows.get("probability", np.ones(len(pair)))
    if (negative := chance < 0).any():
        row = negative.argmax()
        raise InputError(
            f"{names.pair(state[row], action[row])} has the negative probability {chance[row]:g}"
        )

    def total(amounts: np.ndarray | None) -> np.ndarray:
        return np.bincount(pair, amounts, shape[0] * shape[1]).reshape(shape)

    sums = total(chance)
    content = {key: value for key, value in rows.items() if key not in (*NEEDED, *OPTIONAL)} | {
        "transitions": sparse.csr_array((chance, (pair, onward)), shape=(sums.size, len(states))),
        "rewards": total(chance * rows["reward"]) / np.where(sums > 0, sums, 1),
        "available": total(None) > 0,
        "terminal": ends,
    }
    if "protected" in rows:
        content["protected"] = total(rows["protected"] == 1) > 0
        if (mixed := content["protected"] & (total(rows["protected"] == 0) > 0)).any():
            raise InputError(
                f"{names.pair(*np.argwhere(mixed)[0])} is protected in some rows and not in others. "
                "A reward is protected whatever the next state"
            )
    counted = all(labels == list(range(len(labels))) for labels in (states, actions))
    return content, None if counted else names


def _numbered(*columns: pd.Categorical) -> tuple[list[Int[np.ndarray, "row"]], list[Any]]:
    """Each column's indices, and the labels: whole numbers in their order, or names in the order of the rows."""
    joined = pd.api.types.union_categoricals([each.rename_categories(str) for each in columns])
    numbers = pd.to_numeric(joined.categories, errors="coerce").to_numpy(float)
    if (np.abs(numbers) < 2**53).all() and not (numbers % 1).any():
        labels, places = np.unique(numbers.astype(np.int64), return_inverse=True)
        codes = places[joined.codes]
    else:
        codes, labels = pd.factorize(joined)
    return np.split(codes.astype(np.int64), len(columns)), np.asarray(labels).tolist()
