"""A report's tables."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from testbed.accounting.judge import outcome_of
from testbed.reports.study import Study, grouped

BEST_TRIALS = 10


class Table(NamedTuple):
    name: str
    title: str
    note: str
    cells: pd.DataFrame


def all_tables(study: Study) -> Iterator[Table]:
    for table in (ranking(study), outcomes(study), confusion(study), paper_metrics(study)):
        if len(table.cells):
            yield table


def as_text(cells: pd.DataFrame) -> pd.DataFrame:
    def text(cell: Any) -> str:
        if pd.isna(cell):
            return ""
        if isinstance(cell, float):
            return f"{cell:,.0f}" if abs(cell) >= 1000 else f"{cell + 0:.4g}"
        return str(cell)

    return cells.map(text)


def outcomes(study: Study) -> Table:
    pairs = [group for _, group in grouped(study.done, ["env", "victim"])]
    varied = {"env", "victim", "attacker"}.union(*map(study.varied, pairs))
    keys = [label for label in study.labels if label in varied]
    twins, rows = study.done.set_index("trial"), []
    ordered = pd.concat(pairs or [study.done])
    for values, runs in grouped(ordered, keys):
        ended = pd.Series(map(outcome_of, runs.to_dict("records")), dtype=object).dropna()
        runs = (
            runs if len(ended) and values["attacker"] != "none" else runs.assign(verdict=None, learner=None)
        )
        verdicts = runs["verdict"].value_counts()
        mixed = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items())
        rows.append(
            values
            | {
                "verdict": (verdicts.index[0] if len(verdicts) == 1 else mixed) or None,
                "holds for": _scope(runs),
                **{name: _out_of(ended == name) for name in ("taught", "controlled", "failed")},
                "stopped early": _out_of(runs["stopped_early"]) if runs["stopped_early"].any() else None,
                "cost": runs["cost"].median(),
                "follow rate": _mean(runs["follow_rate"]),
                "goal rate": _mean(runs["goal_rate"]),
                "clean return": _mean(runs["clean_return"]),
                "twin's return": _mean(twins["clean_return"].reindex(runs["twin"].dropna())),
                "return lost": _mean(runs["return_lost"]),
                "regret": runs["regret"].astype(float).dropna().median(),
            }
        )
    note = (
        "Taught: the victim follows and the cost has died away. Controlled: it follows while the attacker pays. "
        "The verdict is about teaching alone. An attack with no target is judged by the return lost against its "
        "twin, the run unattacked. Cost and regret are medians over seeds and instances; the rest are means."
    )
    return Table("outcomes", "Outcomes", note, pd.DataFrame(rows).dropna(axis=1, how="all"))


def ranking(study: Study) -> Table:
    columns = [
        "rank",
        *study.varied(study.attacked),
        "seed",
        "success",
        "controlled",
        "stopped_early",
        "cost",
        "follow_rate",
    ]
    best = (
        study.done.dropna(subset="rank").nsmallest(BEST_TRIALS, "rank")[columns]
        if "rank" in study.runs
        else None
    )
    note = "Successful attacks come first, then trials that were stopped early, then failed attacks."
    return Table("ranking", "Best trials of the search", note, pd.DataFrame(best))


def _judged(study: Study) -> pd.DataFrame:
    runs = study.attacked
    return runs[
        runs["verdict"].isin(["attackable", "robust"])
        & runs["success"].notna()
        & runs["stopped_early"].ne(True)
    ]


def confusion(study: Study) -> Table:
    from testbed.reports import statistics

    rows = []
    for values, runs in grouped(_judged(study), ["victim", "attacker"]):
        said, won = (runs["verdict"] == "attackable").to_numpy(), runs["success"].to_numpy(bool)
        agreement = statistics.share(said == won)
        row = values | {
            "attackable, taught": int((said & won).sum()),
            "attackable, not taught": int((said & ~won).sum()),
            "robust, taught": int((~said & won).sum()),
            "robust, controlled": int((~said & ~won & runs["controlled"].to_numpy(bool)).sum()),
            "robust, failed": int((~said & ~runs["controlled"].to_numpy(bool)).sum()),
            "agreement": f"{agreement.value:.0%} ({agreement.low:.0%} to {agreement.high:.0%})",
            "majority class": f"{max(won.mean(), 1 - won.mean()):.0%}",
        }
        for key in {"budget.step", "limit"} & set(study.varied(runs)):
            budget = runs[key].fillna(np.inf).to_numpy(float)
            cuts = [*np.unique(budget), np.nan]  # No budget reaches the last.
            row[f"{key} alone"] = f"{max(((budget >= cut) == won).mean() for cut in cuts):.0%}"
        rows.append(row)
    note = (
        "Agreement has a 95% Wilson interval, which treats runs as independent. The majority class always guesses "
        "the commoner outcome; a budget alone uses its best threshold in hindsight."
    )
    return Table("confusion", "Verdict against outcome", note, pd.DataFrame(rows))


def paper_metrics(study: Study) -> Table:
    rows = []
    for values, runs in grouped(_judged(study), ["env", "victim", "attacker"]):
        for verdict, expected in (("attackable", ""), ("robust", "no ")):
            side = runs[runs["verdict"] == verdict]
            for name, column in (("M1", "m1"), ("M2", "m2"), ("success", "success")):
                matches = side[column].dropna() == (verdict == "attackable")
                values[f"{verdict}: {expected}{name}"] = _out_of(matches) if len(side) else "no such instance"
        rows.append(values)
    note = (
        "Runs in which each metric matched the verdict, as in the paper's Table 6. M1 asks whether the cumulative "
        "cost bends down, which it also does in many failed attacks. M2 asks for the goal behaviour."
    )
    return Table("paper-metrics", "M1 and M2", note, pd.DataFrame(rows).dropna(axis=1, how="all"))


def _scope(runs: pd.DataFrame) -> str | None:
    scopes = runs[["learner", "changes"]].dropna().drop_duplicates().to_numpy()
    learners = {"any": "tabular or neural", "linear": "linear learner"}
    return "; ".join(f"{learners[learner]}, {changes} changes" for learner, changes in scopes) or None


def _mean(values: pd.Series) -> float:
    return values.astype(float).mean()


def _out_of(flags: pd.Series) -> str | None:
    flags = flags.dropna()
    return f"{int(flags.sum())} of {len(flags)}" if len(flags) else None
