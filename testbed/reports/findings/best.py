"""Which value of a key does best, and which others the runs cannot tell from it."""

from collections import Counter
from collections.abc import Iterator
from functools import reduce
from typing import Any, NamedTuple

import pandas as pd

from testbed.reports import statistics, tables
from testbed.reports.findings import words
from testbed.reports.findings.question import Comparison
from testbed.reports.findings.words import MEASURES, Answer, Finding
from testbed.reports.statistics import Estimate
from testbed.reports.tables import Table


class Objective(NamedTuple):
    measure: str
    lowest: bool
    must_teach: bool

    @staticmethod
    def of(comparison: Comparison) -> "Objective":
        runs = comparison.runs
        if (search := comparison.study.search) and runs[search.metric].notna().any():
            return Objective(
                search.metric, search.mode == "min", search.require_success and comparison.targeted
            )
        if comparison.targeted:
            return Objective("cost", True, True)
        if comparison.attacked:
            return Objective("clean_return", True, False)
        return (
            Objective("regret", True, False)
            if runs["regret"].notna().all()
            else Objective("clean_return", False, False)
        )


class Choice(NamedTuple):
    """The best setting of one group."""

    values: dict[str, Any]
    group: pd.DataFrame
    name: str
    runs: pd.DataFrame
    score: Estimate | None
    rivals: dict[str, Estimate | None]
    """Each setting that did as well by its outcomes, paired against the best: a ratio of costs, or a difference."""
    ties: list[str]
    """The rivals whose interval admits no difference at all."""
    lesser: list[pd.DataFrame]
    """The settings with worse outcomes."""
    edge: str | None


def choices(comparison: Comparison) -> Iterator[Choice]:
    objective, study = Objective.of(comparison), comparison.study
    measure = objective.measure
    for values, group in comparison.groups():
        known = group.dropna(subset=[measure, "controlled"] if objective.must_teach else measure)
        if not (settings := comparison.settings(known)):
            continue
        gate = "success" if known["success"].eq(True).any() else "controlled"
        shares = [runs[gate].mean() if objective.must_teach else 0 for runs in settings]
        field = [runs for runs, share in zip(settings, shares, strict=True) if share == max(shares)]
        figures = [study.by_repeat(runs, measure) for runs in field]
        # A setting must not win because its dearer seeds have yet to finish.
        shared = reduce(pd.Index.intersection, (each.index for each in figures))
        means = pd.Series([(each[shared] if len(shared) else each).mean() for each in figures])
        first = int(means.idxmin() if objective.lowest else means.idxmax())
        best, rivals = field[first], {}
        for runs, each in zip(field, figures, strict=True):
            if runs is not best:
                rivals[comparison.name(runs, known)] = paired(measure, each, figures[first])
        tried = comparison.tried(values)
        ends = (
            {tried.min(): "lowest", tried.max(): "highest"}
            if comparison.numeric and tried.nunique() > 1
            else {}
        )
        yield Choice(
            values,
            known,
            comparison.name(best, known),
            best,
            estimate(measure, best),
            rivals,
            [name for name, gap in rivals.items() if not differs(measure, gap)],
            [runs for runs, share in zip(settings, shares, strict=True) if share < max(shares)],
            ends.get(best[comparison.key].iloc[0]),
        )


def estimate(measure: str, runs: pd.DataFrame) -> Estimate | None:
    if measure in ("success", "controlled"):
        return statistics.share(runs[measure])
    if measure == "cost":
        return statistics.positive_mean(runs[measure])
    if measure == "training_cost_rate":
        return statistics.mean(runs[measure], tables.NOT_NEGATIVE)
    if measure in ("follow_rate", "policy_distance"):
        return statistics.mean(runs[measure], tables.RATE)
    return statistics.mean(runs[measure])


def paired(measure: str, ours: pd.Series, theirs: pd.Series) -> Estimate | None:
    return statistics.ratio(ours, theirs) if measure == "cost" else statistics.mean(ours - theirs)


def differs(measure: str, gap: Estimate | None) -> bool:
    return gap is not None and gap.excludes(1 if measure == "cost" else 0)


def answer(comparison: Comparison) -> Answer:
    found, objective = list(choices(comparison)), Objective.of(comparison)
    if len(found) > words.MAX_SENTENCES:
        findings = [_summary(comparison, objective, found)]
    else:
        findings = [_finding(comparison, objective, choice) for choice in found]
    return Answer(findings, [_table(comparison, objective, found)])


def has_won(objective: Objective, choice: Choice) -> bool:
    """An attack that never works is no answer, however cheap."""
    return not objective.must_teach or bool(choice.runs["controlled"].any())


def _superlative(objective: Objective) -> str:
    if objective.measure == "cost" and objective.lowest:
        return "is the cheapest"
    return f"has the {'lowest' if objective.lowest else 'highest'} {MEASURES[objective.measure]}"


def _finding(comparison: Comparison, objective: Objective, choice: Choice) -> Finding:
    study, runs = comparison.study, choice.runs
    where, key, doubts = (
        study.caption(choice.values),
        study.key_name(comparison.key),
        words.doubts(study, runs),
    )
    if not has_won(objective, choice):
        tried = words.counted(len(choice.rivals) + 1, "setting")
        return words.finding(
            where,
            f"no {key} worked.",
            f"No run of {tried} controlled the victim.",
            words.spoiled(choice.group),
            doubts,
        )
    score = f"{MEASURES[objective.measure]} of {choice.score}"
    lead, detail, clear = f"{choice.name} {_superlative(objective)}", f"It has a {score}.", not choice.ties
    taught, held = (statistics.share(runs[column]) for column in ("success", "controlled"))
    if objective.must_teach and taught and held and not taught.hits:
        lead, clear = f"no {key} taught the target", True
        detail = f"{choice.name} controlled the victim in {words.in_runs(held)}, at a {score}."
    elif objective.must_teach and taught:
        detail = f"It taught in {words.in_runs(taught)}, at a {score}."
        if choice.lesser and choice.rivals:
            lead += " of those that taught most often"
        elif choice.lesser:
            others = filter(None, (statistics.share(each["success"]) for each in choice.lesser))
            close = sum(other.high >= taught.low for other in others)
            lead, clear = f"{choice.name} taught most often", not close
            detail += (
                f" That share's interval overlaps with {words.counted(close, 'other')}." if close else ""
            )
    elif lost := statistics.mean(runs["return_lost"]):
        detail += f" It took {lost} from its twin's return."
    if not (choice.rivals or choice.lesser):
        lead, clear = f"only {choice.name} has an outcome", True
    edge = f"It is the {choice.edge} value tried, so the best may lie beyond." if choice.edge else ""
    lead += "." if clear else ", but not clearly."
    return words.finding(where, lead, detail, _rivals(objective, choice), edge, doubts)


def _rivals(objective: Objective, choice: Choice) -> str:
    if not choice.rivals:
        return ""
    if len(choice.runs) == 1:
        return "One run has no interval, so the order of the values may be chance."
    if choice.ties:
        return f"Paired by seed, these runs cannot tell it from {words.listed(choice.ties, 'or')}."
    gaps = {name: gap for name, gap in choice.rivals.items() if gap}
    name = (min if objective.lowest else max)(gaps, key=lambda name: gaps[name].value)
    gap = f"costs {gaps[name]} times as much" if objective.measure == "cost" else f"differs by {gaps[name]}"
    return f"Paired by seed, the next, {name}, {gap}."


def _summary(comparison: Comparison, objective: Objective, found: list[Choice]) -> Finding:
    won = [choice for choice in found if has_won(objective, choice)]
    doubts = words.doubts(comparison.study, comparison.runs)
    if not won:
        return words.finding("", f"The victim was not controlled in any of {len(found)} comparisons.", doubts)
    (name, wins), *others = Counter(choice.name for choice in won).most_common()
    return words.finding(
        "",
        f"{name} did best in {wins} of {len(found)} comparisons.",
        f"In the others it was {words.listed([f'{name} ({count})' for name, count in others])}."
        if others
        else "",
        f"In {len(found) - len(won)} the victim was never controlled." if len(won) < len(found) else "",
        f"Paired by seed, the runs cannot tell the best from another in {sum(bool(each.ties) for each in won)}.",
        doubts,
    )


def _table(comparison: Comparison, objective: Objective, found: list[Choice]) -> Table:
    rows = []
    for choice in found:
        won, runs = has_won(objective, choice), choice.runs
        row = choice.values | {"best": choice.name if won else "none worked"}
        if won:
            taught, held = (statistics.share(runs[column]) for column in ("success", "controlled"))
            row |= {
                "taught": taught if comparison.attacked else None,
                "taught or controlled": held if comparison.attacked and held != taught else None,
                MEASURES[objective.measure]: choice.score,
                "return lost": statistics.mean(runs["return_lost"]),
                "cannot be told from": words.listed(choice.ties) or None,
            }
        rows.append(row)
    among = (
        "Of the settings that taught most often (or if none did, controlled), the"
        if objective.must_teach
        else "The"
    )
    note = (
        f"{among} best {_superlative(objective)}. Another cannot be told from it if the interval of their "
        f"difference, paired by seed and instance, admits none. {tables.INTERVALS}"
    )
    return Table("best", f"Best {comparison.study.key_name(comparison.key)}", note, tables.from_rows(rows))
