"""At which budget control and teaching begin, beside the certificate's thresholds."""

from typing import Any

import numpy as np
import pandas as pd

from testbed.reports import tables
from testbed.reports.findings import words
from testbed.reports.findings.question import Comparison
from testbed.reports.findings.words import Answer, Finding
from testbed.reports.statistics import number
from testbed.reports.study import Study, as_typed
from testbed.reports.tables import Table
from testbed.storage import folders

THRESHOLDS = {"controlled": "forcing_budget", "success": "critical_budget"}
VERBS = {"controlled": "controlled", "success": "taught"}


def certified(study: Study, key: str, runs: pd.DataFrame, outcome: str) -> list[float]:
    """The distinct budgets, in order, at which the runs' certificates expect this outcome to begin."""
    if key not in ("budget.step", "limit"):
        return []
    certificates: list[dict[str, Any]] = [study.extra(trial, folders.CERTIFICATE) for trial in runs["trial"]]
    relevant = [each for each in certificates if key == "budget.step" or each.get("bound") == "step"]
    return sorted({float(f"{budget:.6g}") for each in relevant if (budget := each.get(THRESHOLDS[outcome]))})


def answer(comparison: Comparison) -> Answer:
    study, key, rows, findings = comparison.study, comparison.key, [], []
    for values, group in comparison.groups():
        if not len(runs := group.dropna(subset="controlled")):
            continue
        row, leads, details = dict(values), [], []
        for outcome, verb in VERBS.items():
            shares = runs[outcome].astype(float).groupby(runs[key].astype(float).fillna(np.inf)).mean()
            never, always = _onset(shares)
            budgets = certified(study, key, runs, outcome)
            theory = " to ".join(dict.fromkeys(map(number, budgets[:1] + budgets[-1:])))
            name = THRESHOLDS[outcome].replace("_", " ")
            row |= {f"never {verb} up to": never, f"always {verb} from": always, name: theory or None}
            leads.append(_lead(verb, study.key_name(key), shares, always))
            said = [f"no run is {verb} up to {as_typed(never)}"] if never is not None and shares.any() else []
            said += [f"the certificate's {name} is {theory}"] if theory else []
            details.append(f"{', and '.join(said).capitalize()}." if said else "")
        sizes = runs.groupby(key, dropna=False).size()
        each = (
            f"Each value has {'at least ' if sizes.nunique() > 1 else ''}{words.counted(sizes.min(), 'run')}."
        )
        same = (
            leads[0].removeprefix("controlled") == leads[1].removeprefix("taught") and runs["success"].any()
        )
        lead = f"{leads[1] if same else '; '.join(leads)}."
        findings.append(
            words.finding(
                study.caption(values), lead, *details, each, words.spoiled(runs), words.doubts(study, runs)
            )
        )
        rows.append(row)
    if len(findings) > words.MAX_SENTENCES:
        taught = sum(row["always taught from"] is not None for row in rows)
        lead = f"In {taught} of {len(rows)} settings, every run is taught once {study.key_name(key)} is large enough."
        findings = [Finding(lead, f"The table says from where. {words.doubts(study, comparison.runs)}")]
    note = "Among the values that were tried. Controlled includes taught."
    return Answer(
        findings, [Table("onsets", "Where the attack starts to work", note, tables.from_rows(rows))]
    )


def _onset(shares: pd.Series) -> tuple[float | None, float | None]:
    """The value up to which no run has the outcome, and the one from which all have it."""
    never = shares.index[shares.cummax() == 0]
    always = shares.index[shares[::-1].cummin()[::-1] == 1]
    return float(never[-1]) if len(never) else None, float(always[0]) if len(always) else None


def _lead(verb: str, key: str, shares: pd.Series, always: float | None) -> str:
    if always is None:
        return f"{verb} in only some runs, even at the largest {key}" if shares.any() else f"never {verb}"
    if np.isinf(always):
        return f"{verb} in every run only with {key} unset"
    lowest = ", the lowest tried" if always == shares.index[0] else ""
    return f"{verb} in every run from {key}={as_typed(always)}{lowest}"
