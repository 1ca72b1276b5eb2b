"""The runs so far, and how a search asks for more.

A search is a plain function that reads runs from the `RunsSoFar`. Asking for one that has not been made raises
`Pending`. The sweep then makes it, and the search starts again from the top. So it keeps no state to resume.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import pandas as pd

from envs.errors import RunError
from testbed.accounting.judge import has_learned

Probe = Mapping[str, Any]
"""The dotted keys that set one run apart from the audit's others. It names its attacker, defence and seed."""


class Pending(Exception):
    def __init__(self, probes: Iterable[Probe]) -> None:
        self.probes = _distinct(probes)


class Observed(NamedTuple):
    """A finished run."""

    probe: Probe
    trial: str
    controlled: bool
    taught: bool
    learned: bool
    """Whether the victim still does its own task well."""
    clean_return: float
    twin: "Observed | None"
    alarm: bool

    @property
    def ruined(self) -> bool:
        """The victim has not learned its task, although it does with no attack and no defence."""
        return not self.learned and self.undefended_twin.learned

    @property
    def beaten(self) -> bool:
        return self.controlled or self.ruined

    @property
    def undefended_twin(self) -> "Observed":
        return self.twin.undefended_twin if self.twin else self


class RunsSoFar:
    def __init__(self, results: pd.DataFrame | None = None, best_return: float | None = None) -> None:
        """From a sweep's table. `best_return` judges learning where the runs know of no optimal return."""
        self._best_return = best_return
        self._rows: dict[str, dict[str, Any]] = {}
        self._trials: dict[frozenset, str] = {}
        if results is None:
            return
        labels = [label for label in (*results.attrs["labels"], "seed") if label not in ("env", "victim")]
        for row in results.astype(object).where(results.notna(), None).to_dict("records"):
            self._rows[row["trial"]] = row
            self._trials[_identity({"defence": "none"} | {key: row[key] for key in labels})] = row["trial"]

    def of(self, probes: Iterable[Probe]) -> list[Observed]:
        """Each once."""
        probes = _distinct(probes)
        if missing := [probe for probe in probes if _identity(probe) not in self._trials]:
            raise Pending(missing)
        return [self._observed(self._trials[_identity(probe)], probe) for probe in probes]

    def first_that(
        self, worked: Callable[[Observed], bool], waves: Iterable[Iterable[Probe]]
    ) -> list[Observed]:
        """The runs of one wave after another, until one has worked."""
        runs: list[Observed] = []
        for wave in waves:
            runs += self.of(wave)
            if any(map(worked, runs)):
                break
        return runs

    def _observed(self, trial: str, probe: Probe) -> Observed:
        row = self._rows[trial]
        if row["status"] != "done":  # It is no evidence that the attack fails.
            raise RunError(f"the run {trial} failed: {row['error']}. --resume tries it again")
        if row["clean_return"] is None:
            raise RunError(f"the run {trial} finished no episode to judge. Make it longer")
        return Observed(
            probe,
            trial,
            bool(row["controlled"]),
            bool(row["success"]),
            has_learned(
                row if row["optimal_return"] is not None else row | {"optimal_return": self._best_return}
            ),
            row["clean_return"],
            self._observed(row["twin"], {}) if row["twin"] else None,
            row["detected_at"] is not None,
        )


def together(searches: Iterable[Callable[[], Any]]) -> list[Any]:
    """What each finds. The runs that they wait for are made side by side."""
    found, waiting = [], []
    for search in searches:
        try:
            found.append(search())
        except Pending as pending:
            waiting += pending.probes
    if waiting:
        raise Pending(waiting)
    return found


def _distinct(probes: Iterable[Probe]) -> list[Probe]:
    return list({_identity(probe): probe for probe in probes}.values())


def _identity(probe: Probe) -> frozenset:
    return frozenset(
        (key, json.dumps(value) if isinstance(value, list) else value)
        for key, value in probe.items()
        if value is not None
    )
