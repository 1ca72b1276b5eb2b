"""How much the victim, the task or the length of a run changes the outcome."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from testbed.reports import statistics, tables
from testbed.reports.findings import best, overview, words
from testbed.reports.findings.question import Comparison
from testbed.reports.findings.words import MEASURES, Answer, Finding
from testbed.reports.statistics import Estimate
from testbed.reports.study import Study, count_of, grouped
from testbed.reports.tables import Table
from testbed.settings.keys import sets_attack
from testbed.sweeps.trials import REPEATS


class Gap(NamedTuple):
    """A setting against the first of its group."""

    values: dict[str, Any]
    name: str
    first: str
    measure: str
    size: Estimate


def answer(comparison: Comparison) -> Answer:
    study, runs = comparison.study, comparison.runs
    # What a failed attack costs says nothing.
    works = comparison.targeted and all(each["controlled"].any() for each in comparison.settings(runs))
    harm = "return_lost" if runs["return_lost"].notna().any() else "clean_return"
    gaps = _gaps(comparison, runs, comparison.others, "cost" if works else harm)
    clean: list[Gap] = []
    if len(twins := study.twins(runs)) and not sets_attack(comparison.key):
        measure = "regret" if twins["regret"].notna().all() else "clean_return"
        clean = _gaps(comparison, twins, [key for key in comparison.others if not sets_attack(key)], measure)
    findings, settings = [], comparison.settings(runs)
    for setting in settings:
        name = comparison.name(setting, runs)
        findings.append(
            overview.outcome(study, name, setting, detailed=count_of(setting, comparison.others) == 1)
        )
    if len(settings) == 2:
        findings += [*_said(study, gaps, "With"), *_said(study, clean, "Unattacked, with")]
    if len(settings) > words.MAX_SENTENCES:
        order = sorted(range(len(settings)), key=lambda n: _exposure(settings[n]))
        rest = f"Those are the two extremes of {len(settings)} settings. The figure has them all."
        findings = [findings[order[-1]], findings[order[0]], Finding("", rest)]
    rows = [
        gap.values
        | {"this": gap.name, "against": gap.first}
        | {f"{MEASURES[gap.measure]}{suffix}: {'ratio' if gap.measure == 'cost' else 'difference'}": gap.size}
        for each, suffix in ((gaps, ""), (clean, " with no attack"))
        for gap in each
    ]
    cells = tables.from_rows(rows)
    cells = cells[sorted(cells, key=lambda column: column not in study.labels)]
    note = f"Of runs of equal length, paired by seed and instance. {tables.INTERVALS}"
    return Answer(findings, [Table("paired", "Paired comparisons", note, cells)])


def _exposure(runs: pd.DataFrame) -> list[float]:
    """Controlled more often, then more cheaply, then left with less return."""
    held, cost, earned = (
        runs[column].astype(float).fillna(0).mean() for column in ("controlled", "cost", "clean_return")
    )
    return [held, -cost if held else 0, -earned]


def _gaps(comparison: Comparison, runs: pd.DataFrame, others: list[str], measure: str) -> list[Gap]:
    study, gaps = comparison.study, []
    order = [comparison.name(each, comparison.runs) for each in comparison.settings(runs)]
    for values, group in grouped(runs, others):
        first, *rest = sorted(
            comparison.settings(group), key=lambda each: order.index(comparison.name(each, comparison.runs))
        )
        for setting in rest:
            # Totals grow with a run's length, so unless that is the question it must be equal.
            lengths = count_of(pd.concat([first, setting]), ["run.unit", "run.length"])
            comparable = (
                lengths == 1 or measure not in ("cost", "regret") or comparison.key.startswith("run.")
            )
            size = best.paired(measure, study.by_repeat(setting, measure), study.by_repeat(first, measure))
            if size and comparable:
                names = (comparison.name(each, comparison.runs) for each in (setting, first))
                gaps.append(Gap(values, next(names), next(names), measure, size))
    return gaps


def _said(study: Study, gaps: list[Gap], opening: str) -> list[Finding]:
    if not (gaps := [gap for gap in gaps if gap.size.runs > 1]):
        return []
    measure, name, first = gaps[0].measure, gaps[0].name, gaps[0].first
    clear = [
        gap.size.value > (1 if measure == "cost" else 0) for gap in gaps if best.differs(measure, gap.size)
    ]
    subject = f"{opening} {name}, the {'cost of an attack' if measure == 'cost' else MEASURES[measure]}"
    if not clear:
        lead = f"{subject} cannot be told from that with {first}"
    else:
        count = max(sum(clear), len(clear) - sum(clear))
        way, other = ("higher", "lower") if count == sum(clear) else ("lower", "higher")
        lead = f"{subject} is {way} than with {first}"
        lead += f" in {count} of {len(gaps)} settings" if count < len(gaps) else ""
        lead += f", and {other} in {len(clear) - count}" if count < len(clear) else ""
    sizes = [f"{gap.size} for {study.caption(gap.values)}" if gap.values else str(gap.size) for gap in gaps]
    kind = "ratio" if measure == "cost" else "difference"
    return [Finding(f"{lead}.", f"Paired by seed, the {kind} is {words.listed(sizes)}.")]


def growth(comparison: Comparison) -> Answer:
    """The slope of log regret against log length, fitted for each seed."""
    study, key, slopes = comparison.study, comparison.key, []
    repeats = [column for column in REPEATS if column in comparison.runs]
    for values, group in comparison.groups():
        fits = [
            np.polyfit(np.log(runs[key].astype(float)), np.log(runs["regret"].astype(float)), 1)[0]
            for _, runs in grouped(group, repeats)
            if runs[key].nunique() > 1
        ]
        if slope := statistics.mean(pd.Series(fits, dtype=float)):
            slopes.append((values, slope, comparison.settings(group)[-1]))
    findings = []
    for where, found in _by_first_label(comparison, slopes).items():
        (low, slow, _), (high, fast, _) = (pick(found, key=lambda each: each[1].value) for pick in (min, max))
        lead = f"regret grows as {study.key_name(key)} to the power {slow}"
        if len(found) > 1:
            lead = f"{lead} at {study.caption(low)}, up to {fast} at {study.caption(high)}"
        clear = sum(slope.high < 1 for _, slope, _ in found)
        count = f" in {clear} of {len(found)} settings" if clear < len(found) else ""
        rest = (
            f"That is clearly slower than linear{count}."
            if clear
            else "These runs do not show it to be sublinear."
        )
        findings.append(words.finding(where, f"{lead}.", rest))
    rows = [
        values
        | {"power": slope, "longest run": last[key].iloc[0], "its regret": statistics.mean(last["regret"])}
        for values, slope, last in slopes
    ]
    note = (
        f"The slope of log regret against log {study.key_name(key)}, fitted for each seed. {tables.INTERVALS}"
    )
    return Answer(
        findings[: words.MAX_SENTENCES], [Table("growth", "Growth of regret", note, tables.from_rows(rows))]
    )


def _by_first_label(comparison: Comparison, slopes: list[tuple]) -> dict[str, list[tuple]]:
    parts: dict[str, list[tuple]] = {}
    for values, *figures in slopes:
        first = {key: values[key] for key in comparison.others[:1]}
        rest = {key: values[key] for key in comparison.others[1:]}
        parts.setdefault(comparison.study.caption(first), []).append((rest, *figures))
    return parts
