"""What a study compares: what its file says, or else what it varies most."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import pandas as pd

from envs.errors import unknown
from testbed.reports.study import TIMED, Study, count_of, fewest, grouped
from testbed.settings.keys import LENGTHS, sets_attack

Topic = Literal["defences", "best", "budget", "contrast", "growth", "time", "verdict"]
CURVE = 3
"""So many values of a number make a curve."""


@dataclass(frozen=True, eq=False)
class Comparison:
    """The values of one key, side by side wherever all else is equal."""

    study: Study
    runs: pd.DataFrame
    """The attacks, if there are any, that ran to their end."""
    keys: list[str]
    """The key, then the labels that change only along with it."""
    others: list[str]

    @staticmethod
    def of(study: Study, key: str) -> "Comparison":
        planned = study.planned
        keys = [key]
        others: list[str] = []
        for label in study.varied(planned, [key]):
            own = label.startswith(f"{key}.") or (key == "attacker" and label in ("bound", "margin"))
            own |= label.startswith("run.") and count_of(planned, [key, label]) == count_of(planned, [key])
            apart = count_of(planned, [*others, label, key]) > count_of(planned, [*others, label])
            (others if apart and not own else keys).append(label)
        complete = planned[planned["status"].eq("done") & planned["stopped_early"].ne(True)]
        return Comparison(study, complete, keys, fewest(planned, others))

    @property
    def key(self) -> str:
        return self.keys[0]

    @property
    def attacked(self) -> bool:
        return bool(self.runs["attacker"].ne("none").any())

    @property
    def targeted(self) -> bool:
        return self.attacked and bool(self.runs["controlled"].notna().any())

    @property
    def numeric(self) -> bool:
        return self.runs[self.key].dtype.kind in "if" and bool(self.runs[self.key].notna().all())

    def where_set(self) -> "Comparison":
        return replace(self, runs=self.runs.dropna(subset=self.key))

    def tried(self, values: dict[str, Any]) -> pd.Series:
        """The key's values in one group, including those whose runs were stopped or have not finished."""
        planned = self.study.planned
        for label, value in values.items():
            planned = planned[planned[label].isna() if pd.isna(value) else planned[label] == value]
        return planned[self.key]

    def groups(self) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
        return grouped(self.runs, self.others)

    def settings(self, group: pd.DataFrame) -> list[pd.DataFrame]:
        """The runs of each value, numbers in order."""
        ordered = group.sort_values(self.key, kind="stable") if self.numeric else group
        return [runs for _, runs in grouped(ordered, self.keys)]

    def name(self, runs: pd.DataFrame, among: pd.DataFrame) -> str:
        """Of one setting in a group."""
        first, searched = runs.iloc[0], self.study.search.space if self.study.search else ()
        keys = [key for key in self.keys if key in (self.key, *searched, *fewest(among, self.keys))]
        words = (
            self.study.caption({key: first[key]}) + (f" {first['run.unit']}" if key == TIMED else "")
            for key in keys
            if pd.notna(first[key])
        )
        return ", ".join(words) or f"{self.study.key_name(self.key)} unset"


@dataclass(frozen=True)
class Question:
    topic: Topic
    comparison: Comparison | None = None


def ask(study: Study, about: str | None = None) -> Question:
    """An `about` that the reader gives must fit. The file's may not, as when its grid was cut to one value."""
    keys = study.varied(study.planned)
    choices = {key.removeprefix("run."): key for key in keys} | {
        key: key for key in (*keys, "time", "verdict")
    }
    if about is not None and about not in choices:
        raise unknown("subject for this report", about, choices)
    defended = (
        any(key.partition(".")[0] == "defence" for key in keys) and study.planned["attacker"].ne("none").any()
    )
    key = choices.get(about or study.about or "") or ("defence" if defended else _likeliest(study, keys))
    if key == "defence" and defended:
        return Question("defences")
    if key == "verdict":
        return Question("verdict")
    if key in (None, "time") or not len((comparison := Comparison.of(study, key)).runs):
        return Question("time")
    return Question(_topic(comparison), comparison)


def _likeliest(study: Study, keys: list[str]) -> str | None:
    runs, ranks = study.planned, {}
    if searched := [key for key in keys if study.search and key.removeprefix("run.") in study.search.space]:
        return searched[0]
    for key in (key for key in keys if key != "env"):
        comparison = Comparison.of(study, key)
        values = max(group[key].nunique() for _, group in grouped(runs, comparison.others))
        along = [label for label in comparison.keys[1:] if not label.startswith((f"{key}.", "run."))]
        if values > 1 and "env" not in along:
            curve = runs[key].dtype.kind in "if" and values >= CURVE
            ranks[key] = (not along, curve or sets_attack(key), values, sets_attack(key))
    return max(ranks, key=ranks.__getitem__, default=None)


def _topic(comparison: Comparison) -> Topic:
    key, section = comparison.key, comparison.key.partition(".")[0]
    if comparison.study.search and key.removeprefix("run.") in comparison.study.search.space:
        return "best"
    if not comparison.attacked:
        if (
            key.removeprefix("run.") in LENGTHS
            and comparison.numeric
            and comparison.runs["regret"].gt(0).all()
        ):
            return "growth"
        return "best" if section in ("victim", "defence") else "contrast"
    if section == "attacker":
        return "best"
    return "budget" if section in ("budget", "limit") and comparison.targeted else "contrast"
