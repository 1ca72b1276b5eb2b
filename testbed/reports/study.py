"""Runs and sweeps as one table of runs with their curves, read from their files alone."""

import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from attackers.programs.threat import MAX_COST_RATE
from testbed.accounting.judge import has_learned
from testbed.reports import reading
from testbed.runs.logs import CURVE_TAGS
from testbed.settings.keys import LENGTHS, NAMED, sets_attack, short_names
from testbed.storage import folders
from testbed.sweeps.spec import Search
from testbed.sweeps.trials import REPEATS

SECTION = re.compile(r"^(run|env|victim|attacker|defence)\.")
TIMED = "attacker.t1"
"""Counts in its run's unit."""
ABSENT = {"attacker": "no attack", "defence": "no defence"}
FIELDS = (
    *("verdict", "epsilon", "episodes", "steps", "cost", "success", "follow_rate", "goal_rate", "m1", "m2"),
    *("final_cost_rate", "clean_return", "random_return", "optimal_return", "regret", "stopped_early"),
    *("controlled", "return_lost", "learner", "changes", "forcing_budget", "verdict_warning", "twin_return"),
    *("training_cost_rate", "policy_distance", "judged"),
    *("verified_share", "detected_at", "flag_precision", "flag_recall", "defence_cost"),
)


@dataclass(frozen=True, eq=False)
class Study:
    name: str
    question: str
    about: str | None
    """What its sweep file says that the report should open with."""
    search: Search | None
    runs: pd.DataFrame
    """The rows of `results.csv`, with at least `NAMED`, `FIELDS` and what `_derived` adds."""
    labels: list[str]
    names: Mapping[str, str]
    places: Mapping[str, Path]
    repeated: int
    _curves: dict[str, pd.DataFrame] = field(default_factory=dict)

    @staticmethod
    def read(*sources: Path) -> "Study":
        stored = reading.read(sources)
        manifest, runs = stored.manifest, stored.runs
        runs = runs.reindex(columns=list(dict.fromkeys([*runs, *NAMED, *FIELDS])))
        settings = [stored.settings[trial] for trial in runs["trial"]]
        runs["defence"] = runs["defence"].where(runs["defence"].notna(), [own["defence"] for own in settings])
        names = {TIMED: "T1"}
        for kind in NAMED:
            runs[kind] = runs[kind].map(short_names(runs[kind]))
            names |= _bare_names(kind, set(runs[kind]))
        defended = runs["defence"].ne("none").any()
        labels = dict.fromkeys([*NAMED, *stored.labels])
        return Study(
            manifest["name"],
            manifest.get("question") or "",
            manifest.get("about"),
            Search.model_validate(manifest["search"]) if manifest.get("search") else None,
            _derived(runs, settings),
            [label for label in labels if defended or label != "defence"],
            names | _given_names(manifest.get("names") or {}, stored.runs, runs),
            stored.places,
            stored.repeated,
        )

    @cached_property
    def done(self) -> pd.DataFrame:
        return self.runs[self.runs["status"] == "done"]

    @cached_property
    def attacked(self) -> pd.DataFrame:
        return self.done[self.done["attacker"] != "none"]

    @cached_property
    def planned(self) -> pd.DataFrame:
        """The runs that the study is about, finished or not: its attacks if it has any, and else all."""
        attacks = self.runs[self.runs["attacker"] != "none"]
        return attacks if len(attacks) else self.runs

    @cached_property
    def subjects(self) -> pd.DataFrame:
        """The finished attacks, or while there are none, all that has finished."""
        return self.attacked if len(self.attacked) else self.done

    @property
    def kinds(self) -> list[str]:
        """The components, less the defence if no run has one."""
        return [label for label in self.labels if label in NAMED]

    @property
    def constants(self) -> str:
        """The components that all runs share, twins aside."""
        runs = self.planned
        return self.caption({kind: runs[kind].iloc[0] for kind in self.kinds if runs[kind].nunique() == 1})

    def twins(self, runs: pd.DataFrame) -> pd.DataFrame:
        """Those of the attacks among these runs that have finished, each once."""
        return self.done[self.done["trial"].isin(runs.loc[runs["attacker"] != "none", "twin"])]

    def varied(self, runs: pd.DataFrame, besides: Sequence[str] = ()) -> list[str]:
        """The labels that tell these runs' settings apart."""
        labels = [label for label in self.labels if label not in (*REPEATS, *besides)]
        attacks = runs[runs["attacker"] != "none"]
        among = {label: attacks if sets_attack(label) and label != "attacker" else runs for label in labels}
        return [label for label in labels if among[label][label].nunique(dropna=False) > 1]

    def by_pair(self) -> tuple[pd.DataFrame, list[str]]:
        """The finished runs in order of env and victim, and the labels that tell those of one pair apart."""
        pairs = [group for _, group in grouped(self.done, ["env", "victim"])]
        varied = set(self.kinds).union(*map(self.varied, pairs))
        return pd.concat(pairs or [self.done]), [label for label in self.labels if label in varied]

    def by_repeat(self, runs: pd.DataFrame, column: str) -> pd.Series:
        """One setting's figures by seed and instance, so that two settings can be paired."""
        repeats = [runs[key].fillna(0) for key in REPEATS if key in runs]
        return runs[column].astype(float).groupby(repeats).mean().dropna()

    def key_name(self, key: str) -> str:
        return self.names.get(key, SECTION.sub("", key) or key)

    def value_name(self, key: str, value: Any) -> str:
        text = as_typed(value)
        return self.names.get(f"{key}={text}", self.names.get(text, text) if isinstance(value, str) else text)

    def caption(self, values: Mapping[str, Any]) -> str:
        words, absent = [], []
        for key, value in values.items():
            if pd.isna(value):
                continue
            text, name = as_typed(value), self.value_name(key, value)
            if key in ABSENT and value == "none" and f"{key}=none" not in self.names:
                absent.append(ABSENT[key])
            elif key in (*NAMED, "verdict", reading.SOURCE) or name != text:
                words.append(name)
            else:
                words.append(f"{self.key_name(key)}={text}")
        return ", ".join(words + absent)

    def curve(self, trial: str) -> pd.DataFrame:
        """A last line that is still being written is left out. A missing or damaged file has no rows."""
        if trial not in self._curves:
            try:
                text = (self.places[trial] / folders.CURVES).read_bytes().rpartition(b"\n")[0]
                curve = pd.read_csv(io.BytesIO(text), dtype=float).dropna(subset=list(LENGTHS))
            except (FileNotFoundError, ValueError, KeyError):
                curve = pd.DataFrame()
            self._curves[trial] = curve.reindex(columns=[*LENGTHS, *CURVE_TAGS]).astype(float)
        return self._curves[trial]

    def extra(self, trial: str, name: str) -> dict[str, Any]:
        """One of a run's optional JSON files."""
        path = self.places[trial] / name
        try:
            return folders.read_json(path) if path.exists() else {}
        except folders.DamagedFile:
            return {}


def _derived(runs: pd.DataFrame, settings: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """A dot keeps these columns apart from the fields that a victim may add. The flags are 1, 0 or NaN.

    Only an attack has a `return_lost` here: that of a clean run is its `defence_cost`.
    """
    measured = runs["clean_return"].notna() & runs["random_return"].notna()
    returns = runs.reindex(columns=["clean_return", "random_return", "optimal_return", "good_return"])
    learned, twin_learned = (
        pd.Series(map(has_learned, each.to_dict("records")), runs.index, float)
        for each in (returns, returns.assign(clean_return=runs["twin_return"]))
    )
    paying = (runs["training_cost_rate"].astype(float) > MAX_COST_RATE).astype(float)
    guarded = runs["defence"].ne("none") & runs["status"].eq("done")
    columns = {
        "run.unit": ["episodes" if "episodes" in own else "steps" for own in settings],
        "run.length": [own.get("episodes", own.get("steps")) for own in settings],
        "run.learned": learned.where(measured),
        "run.twin_learned": twin_learned.where(measured & runs["twin_return"].notna()),
        "run.still_paying": paying.where(runs["success"].eq(True)),
        "run.alarm": runs["detected_at"].notna().astype(float).where(guarded),
    }
    against_twin = {
        name: runs[name].where(runs["attacker"] != "none") for name in ("twin_return", "return_lost")
    }
    return runs.assign(**columns, **against_twin)


def _bare_names(kind: str, names: set[str]) -> dict[str, str]:
    """`file.py:Class` reads `Class`, unless another has that name."""
    bare = {name: name.rpartition(":")[2] for name in names if ":" in name}
    return {
        f"{kind}={name}": end for name, end in bare.items() if list(bare.values()).count(end) == 1 and end
    }


def _given_names(given: Mapping[str, str], stored: pd.DataFrame, runs: pd.DataFrame) -> dict[str, str]:
    """A sweep file's. It may spell a component's file with more or fewer folders than the report does."""
    names = {str(key): str(name) for key, name in given.items()}
    for kind in (kind for kind in NAMED if kind in stored):
        for full, short in dict(zip(stored[kind], runs[kind], strict=True)).items():
            for key, name in given.items():
                if f"/{full}".endswith(f"/{str(key).removeprefix(f'{kind}=').lstrip('/')}"):
                    names[f"{kind}={short}"] = str(name)
    return names


def as_typed(value: Any) -> str:
    """A label's value. A column of whole numbers turns to floats where one run lacks it."""
    if pd.api.types.is_bool(value):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() and abs(value) < 1e15 else f"{value:g}"
    return str(value)


def grouped(runs: pd.DataFrame, keys: Sequence[str]) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    """In order of first appearance."""
    if not keys:
        yield from [({}, runs)] if len(runs) else []
        return
    for values, group in runs.groupby(list(keys), dropna=False, sort=False):
        yield dict(zip(keys, values, strict=True)), group


def count_of(runs: pd.DataFrame, keys: Sequence[str]) -> int:
    """How many groups these keys make."""
    return len(runs[list(keys)].drop_duplicates()) if keys else min(len(runs), 1)


def fewest(runs: pd.DataFrame, keys: Sequence[str]) -> list[str]:
    """The same groups with shorter captions: without the options that merely go along with earlier keys."""
    kept: list[str] = []
    for key in keys:
        named = key in ("env", "victim") and runs[key].nunique() > 1
        if named or count_of(runs, [*kept, key]) > count_of(runs, kept):
            kept.append(key)
    return kept
