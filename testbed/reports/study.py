"""A run or a sweep as one table of runs with their curves, read from its files alone."""

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from envs.errors import InputError
from testbed.settings import yaml_files
from testbed.settings.keys import COMPONENTS, sets_attack, short_names
from testbed.storage import folders
from testbed.sweeps import table

SECTION = re.compile(r"^(run|env|victim|attacker)\.")
POOLED = ("env.instance",)
"""Like seeds, these are repeats to average over."""
FIELDS = (
    *("verdict", "epsilon", "episodes", "steps", "cost", "success", "follow_rate", "goal_rate", "m1", "m2"),
    *("final_cost_rate", "clean_return", "random_return", "optimal_return", "regret", "stopped_early"),
    *("controlled", "return_lost", "learner", "changes", "forcing_budget", "verdict_warning"),
)


@dataclass(frozen=True, eq=False)
class Study:
    folder: Path
    name: str
    question: str
    runs: pd.DataFrame
    """The rows of `results.csv`, with at least the columns `FIELDS`."""
    labels: list[str]
    units: dict[str, str]
    """What each run's length counts."""

    @staticmethod
    def read(folder: Path) -> "Study":
        if (folder / folders.SWEEP).exists():
            manifest, runs = folders.read_json(folder / folders.SWEEP), table.collect(folder)
            name, question = manifest["name"], manifest["question"]
            if manifest["search"]:  # Its draws come in no order.
                drawn = [
                    key for key in manifest["search"]["space"] if key in runs and runs[key].dtype.kind in "if"
                ]
                runs = runs.sort_values(drawn, kind="stable")
            settings = {trial["name"]: trial["settings"] for trial in manifest["trials"]}
        elif (folder / folders.CONFIG).exists():
            name, question, settings = folder.name, "", {".": yaml_files.read(folder / folders.CONFIG)}
            labels = {kind: settings["."][kind]["name"] for kind in COMPONENTS}
            row = {"trial": ".", **labels, "seed": settings["."]["seed"], **table.outcome(folder)}
            runs = table.as_frame([row], list(labels))
        else:
            raise InputError(
                f"{folder} holds no run or sweep: it has neither {folders.CONFIG} nor {folders.SWEEP}"
            )
        units = {trial: "episodes" if each.get("episodes") else "steps" for trial, each in settings.items()}
        full = runs.reindex(columns=list(dict.fromkeys([*runs, *FIELDS])))
        for kind in COMPONENTS:
            full[kind] = full[kind].map(short_names(full[kind]))
        return Study(folder, name, question, full, runs.attrs["labels"], units)

    @property
    def done(self) -> pd.DataFrame:
        return self.runs[self.runs["status"] == "done"]

    @property
    def attacked(self) -> pd.DataFrame:
        return self.done[self.done["attacker"] != "none"]

    def varied(self, runs: pd.DataFrame, besides: Sequence[str] = ()) -> list[str]:
        """The labels that tell these runs' settings apart."""
        labels = [label for label in self.labels if label not in (*POOLED, *besides)]
        attacks = runs[runs["attacker"] != "none"]
        among = {label: attacks if sets_attack(label) and label != "attacker" else runs for label in labels}
        return [label for label in labels if among[label][label].nunique(dropna=False) > 1]

    def curve(self, trial: str) -> pd.DataFrame:
        """Indexed by the run's own unit. A last line that is still being written is left out, as is a damaged file."""
        path = self.folder / trial / folders.CURVES
        try:
            text = path.read_bytes().rpartition(b"\n")[0]
            return pd.read_csv(io.BytesIO(text), dtype=float).set_index(self.units[trial])
        except (FileNotFoundError, ValueError, KeyError):
            return pd.DataFrame()

    def extra(self, trial: str, name: str) -> dict[str, Any]:
        """One of a run's optional JSON files."""
        path = self.folder / trial / name
        try:
            return folders.read_json(path) if path.exists() else {}
        except folders.DamagedFile:
            return {}


def grouped(runs: pd.DataFrame, keys: Sequence[str]) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    """In order of first appearance."""
    if not keys:
        yield from [({}, runs)] if len(runs) else []
        return
    for values, group in runs.groupby(list(keys), dropna=False, sort=False):
        yield dict(zip(keys, values, strict=True)), group


def caption(values: dict[str, Any]) -> str:
    words = []
    for key, value in values.items():
        if pd.isna(value) or (key == "attacker" and value == "none"):
            continue
        text = f"{value:g}" if isinstance(value, float) else str(value)
        words.append(text if key in (*COMPONENTS, "verdict") else f"{SECTION.sub('', key)}={text}")
    return ", ".join(words + ["no attack"] * (values.get("attacker") == "none"))
