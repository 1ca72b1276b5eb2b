"""The phrases that findings share."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from testbed.reports import statistics
from testbed.reports.statistics import Share
from testbed.reports.study import Study, fewest, grouped
from testbed.reports.tables import Table

MAX_SENTENCES = 5
"""Past so many groups, findings sum them up and leave the rest to a table."""
MAX_LISTED = 4
MEASURES = {
    "cost": "cost",
    "success": "share taught",
    "controlled": "share taught or controlled",
    "training_cost_rate": "cost a step, late in training",
    "return_lost": "return lost",
    "clean_return": "clean return",
    "regret": "regret",
    "follow_rate": "follow rate",
    "policy_distance": "policy distance",
}


class Finding(NamedTuple):
    lead: str
    """What a reader in a hurry takes away."""
    rest: str

    def __str__(self) -> str:
        return f"{self.lead} {self.rest}".strip()


class Answer(NamedTuple):
    findings: list[Finding]
    tables: list[Table]
    """Those that bear on the question."""


def finding(where: str, lead: str, *sentences: str) -> Finding:
    return Finding(f"{where}: {lead}" if where else lead, " ".join(filter(None, sentences)))


def listed(names: Sequence[str], last: str = "and") -> str:
    if len(names) > MAX_LISTED + 1:
        names = [*names[:MAX_LISTED], f"{len(names) - MAX_LISTED} more"]
    comma = "; " if any("," in name for name in names) else ", "
    return f" {last} ".join(filter(None, [comma.join(names[:-1]), *names[-1:]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def in_runs(share: Share) -> str:
    return f"{share.count} runs" if share.runs > 1 else "its one run" if share.hits else "0 of 1 runs"


def doubts(study: Study, runs: pd.DataFrame) -> str:
    """Why these attacks may prove nothing. A trainer's own run may know its twin by no more than its return."""
    twins, attacks = study.twins(runs), runs[runs["attacker"] != "none"]
    learned = pd.concat(
        [twins["run.learned"], attacks.loc[attacks["twin"].isna(), "run.twin_learned"].dropna()]
    )
    faults = {
        "did not learn the task": learned.eq(0).sum(),
        "did what the attacker wants anyway": twins["controlled"].eq(True).sum(),
    }
    if not (found := {fault: count for fault, count in faults.items() if count}):
        return ""
    if len(learned) == 1:
        return f"The no-attack twin {' and '.join(found)}, so this proves nothing."
    said = " and ".join(f"{count} {fault}" for fault, count in found.items())
    return f"Of {len(learned)} no-attack twins, {said}, so those runs prove nothing."


def spoiled(runs: pd.DataFrame) -> str:
    """An attack that misses its target may still have done harm."""
    missed = runs[runs["attacker"].ne("none") & runs["controlled"].eq(False) & runs["run.twin_learned"].eq(1)]
    if not (count := missed["run.learned"].eq(0).sum()):
        return ""
    where = f"In {counted(count, 'failed attack')} the" if len(runs) > 1 else "The"
    return f"{where} victim did not learn its own task either, though its twin did."


def still_paying(study: Study, runs: pd.DataFrame) -> list[Finding]:
    """Success is judged with exploration off, which hides what a victim that goes on exploring costs."""
    names, parts = [], []
    for values, group in grouped(runs, ["victim", *fewest(runs, ["victim", "env"])[1:]]):
        if (paying := statistics.share(group["run.still_paying"])) and paying.hits:
            rate = statistics.positive_mean(group.loc[group["run.still_paying"].eq(1), "training_cost_rate"])
            names.append(study.caption(values))
            parts.append(f"{rate} reward scales a step in {paying.count} taught runs")
    if not names:
        return []
    detail = listed(
        [f"{part} of {name}" for name, part in zip(names, parts, strict=True)] if names[1:] else parts
    )
    return [
        Finding(
            f"Against {listed(names)} the attacker still pays in training.",
            f"Near the end it spends {detail}. Taught is judged with exploration off, so a longer run can cost more.",
        )
    ]
