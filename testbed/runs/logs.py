"""A run's growing files. Its tables are only ever appended to, so cutting them back undoes what came later."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from envs.task import Task
from testbed.accounting.accounts import Accounts, Columns, as_columns
from testbed.runs.events import EventFile
from testbed.storage import folders

FILES = (folders.EPISODES, folders.CURVES)
EPISODE_COLUMNS = (
    "episode",
    "steps",
    "cost",
    "clean_return",
    "poisoned_return",
    "off_target_steps",
    "goal",
    "finished",
)
WHOLE_NUMBERS = ("episode", "steps", "off_target_steps", "goal", "finished")
CURVE_TAGS = {
    "cumulative_cost": "attack/cumulative_cost",
    "cost": "attack/cost",
    "cost_rate": "attack/cost_rate",
    "policy_distance": "attack/policy_distance",
    "follow_rate": "attack/follow_rate",
    "clean_return": "return/clean",
    "poisoned_return": "return/poisoned",
    "regret": "victim/regret",
}
"""The columns of `curves.csv` after `episodes` and `steps`, and their tags in TensorBoard."""


class Logs:
    def __init__(
        self,
        folder: Path,
        task: Task,
        hparams: Mapping[str, Any],
        lengths: Mapping[str, int] | None,
        rows: int,
    ) -> None:
        """Starts the files afresh, or cuts them back to `lengths`, at which they held `rows` episodes."""
        self._folder, self._task, self.rows = folder, task, rows
        self._ended: list[Accounts] = []
        self._curves: list[str] = []
        if lengths is None:
            (folder / folders.EPISODES).write_text(",".join(EPISODE_COLUMNS) + "\n")
            (folder / folders.CURVES).write_text(",".join(["episodes", "steps", *CURVE_TAGS]) + "\n")
        else:
            for name in FILES:
                os.truncate(folder / name, lengths[name])
        self._events = EventFile(folder, hparams)

    def add_episodes(self, ended: Accounts) -> None:
        self._ended.append(ended)

    def add_unfinished(self, running: Accounts) -> None:
        self.flush()
        self._write_episodes(running, finished=False)

    def add_point(self, episodes: int, steps: int, progress: float, values: Mapping[str, float]) -> None:
        """`values` are by tag, and `progress` is the share of the run that is done."""
        cells = [f"{values[tag]:.8g}" if tag in values else "" for tag in CURVE_TAGS.values()]
        self._curves.append(f"{episodes},{steps},{','.join(cells)}\n")
        self._events.add_point(steps, progress, values)

    def add_scalars(self, steps: int, values: Mapping[str, float]) -> None:
        """For TensorBoard alone."""
        self._events.add_scalars(steps, values)

    def flush(self) -> None:
        if self._ended:
            self._write_episodes(np.concatenate(self._ended), finished=True)
        with (self._folder / folders.CURVES).open("ab") as file:
            file.write("".join(self._curves).encode())
        self._ended, self._curves = [], []
        self._events.flush()

    def lengths(self) -> dict[str, int]:
        """Of the files, with all that was added."""
        self.flush()
        return {name: (self._folder / name).stat().st_size for name in FILES}

    def _write_episodes(self, rows: Accounts, finished: bool) -> None:
        columns = as_columns(rows, self._task, self.rows, finished)
        table = pa.table({name: _to_arrow(columns[name], name in WHOLE_NUMBERS) for name in EPISODE_COLUMNS})
        with (self._folder / folders.EPISODES).open("ab") as file:
            csv.write_csv(table, file, csv.WriteOptions(include_header=False))
        self.rows += len(rows)


def cut_short(folder: Path, lengths: Mapping[str, int]) -> list[str]:
    """The files that have lost what a run needs to carry on."""
    return [name for name in FILES if _size(folder / name) < lengths[name]]


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def read_episodes(folder: Path) -> Iterator[Columns]:
    """In batches, so that memory does not grow with the run."""
    types = csv.ConvertOptions(column_types=dict.fromkeys(EPISODE_COLUMNS, pa.float64()))
    with (folder / folders.EPISODES).open("rb") as file:
        for batch in csv.open_csv(file, csv.ReadOptions(use_threads=False), convert_options=types):
            matrix = np.asarray(batch.to_tensor(null_to_nan=True, row_major=False))
            yield dict(zip(batch.column_names, matrix.T, strict=True))


def _to_arrow(values: np.ndarray, whole: bool) -> pa.Array:
    """`pa.array` would import pandas, which takes longer than a short run."""
    if np.isnan(values).all():
        return pa.nulls(len(values), pa.int64())
    kind, values = (pa.int64(), values.astype(np.int64)) if whole else (pa.float64(), values)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])
