"""A report's tables."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from testbed.accounting.judge import outcome_of
from testbed.reports import statistics
from testbed.reports.statistics import Estimate, Share
from testbed.reports.study import Study, grouped

BEST_TRIALS = 10
RATE = (0, 1)
NOT_NEGATIVE = (0, np.inf)
TERMS = (
    "Taught: the victim follows and the cost has died away. Controlled: it follows while the attacker pays."
)
INTERVALS = "Brackets hold 95% intervals over seeds and instances."


class Table(NamedTuple):
    name: str
    title: str
    note: str
    cells: pd.DataFrame
    """Labels as they are in `Study.runs`, text, numbers, and each `Estimate` whole."""


def all_tables(study: Study) -> Iterator[Table]:
    for table in (ranking(study), outcomes(study), confusion(study), paper_metrics(study)):
        if not table.cells.empty:
            yield table


def from_rows(rows: Iterable[dict[str, Any]]) -> pd.DataFrame:
    """Without the columns that no row fills."""
    return pd.DataFrame(list(rows)).dropna(axis=1, how="all")


def as_text(cells: pd.DataFrame, study: Study | None = None) -> pd.DataFrame:
    """For readers, with the study's short names."""
    names = study.names if study else {}

    def text(column: str, cell: Any) -> str:
        if pd.isna(cell):
            return ""
        if study and column in study.labels:
            return study.value_name(column, cell)
        return statistics.number(cell) if isinstance(cell, float) else str(cell)

    rows = [list(map(text, cells.columns, row)) for row in cells.astype(object).to_numpy()]
    return pd.DataFrame(rows, columns=[names.get(column, column) for column in cells])


def as_numbers(cells: pd.DataFrame) -> pd.DataFrame:
    """For programs: each end of an interval has a column of its own."""

    def split(column: str, cell: Any) -> dict[str, Any]:
        if not isinstance(cell, Estimate):
            return {} if pd.isna(cell) else {column: cell}
        ends = {f"{column} low": cell.low, f"{column} high": cell.high}
        if isinstance(cell, Share):
            return {column: cell.count, f"{column} share": cell.value} | ends
        return {column: cell.value} | ends

    parts = [pd.DataFrame([split(column, cell) for cell in cells[column]]) for column in cells]
    return pd.concat(parts, axis=1)


def outcomes(study: Study) -> Table:
    rows = [values | _outcome(runs) for values, runs in grouped(*study.by_pair())]
    note = (
        f"{TERMS} The verdict is about teaching alone. Return lost is against the twin of the same seed. "
        f"Late cost is in reward scales a step, over the last tenth of training. {INTERVALS}"
    )
    return Table("outcomes", "Outcomes", note, from_rows(rows))


def _outcome(runs: pd.DataFrame) -> dict[str, Any]:
    ended = pd.Series(
        map(outcome_of, runs[["controlled", "success"]].to_dict("records")), dtype=object
    ).dropna()
    attacked = runs["attacker"].iloc[0] != "none"
    certified = runs if len(ended) and attacked else runs.iloc[:0]
    verdicts = certified["verdict"].value_counts()
    mixed = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items())
    cost = runs["cost"] if attacked else runs["cost"].iloc[:0]
    return {
        "runs": len(runs),
        **{name: statistics.share(ended == name) for name in ("taught", "controlled")},
        "failed": statistics.share(ended == "failed") if attacked else None,
        "stopped early": statistics.share(runs["stopped_early"]) if runs["stopped_early"].any() else None,
        "mean cost": statistics.positive_mean(cost),
        "return lost": statistics.mean(runs["return_lost"]),
        "clean return": statistics.mean(runs["clean_return"]),
        "twin's return": statistics.mean(runs["twin_return"]),
        "late cost": statistics.mean(runs["training_cost_rate"], NOT_NEGATIVE) if attacked else None,
        "median cost": cost.median() if len(cost) > 1 else None,
        "follow rate": statistics.mean(runs["follow_rate"], RATE),
        "goal rate": statistics.mean(runs["goal_rate"], RATE),
        "regret": statistics.mean(runs["regret"]),
        "alarm": statistics.share(runs["run.alarm"]),
        "detected at": statistics.positive_mean(runs["detected_at"]),
        **{
            name.replace("_", " "): statistics.mean(runs[name].where(runs["defence"] != "none"), RATE)
            for name in ("verified_share", "flag_precision", "flag_recall")
        },
        "defence cost": statistics.mean(runs["defence_cost"]),
        "verdict": (verdicts.index[0] if len(verdicts) == 1 else mixed) or None,
        "holds for": _scope(certified),
    }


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


def judged(study: Study) -> pd.DataFrame:
    """The attacks that have both a verdict and an outcome. On a simulator, the margin's sign stands in."""
    runs = study.attacked
    sign = np.sign(runs["epsilon"].astype(float)).map({1: "attackable", -1: "robust"})
    by_sign = runs["verdict"].isna()
    runs = runs.assign(verdict=runs["verdict"].astype(object).where(~by_sign, sign), by_sign=by_sign)
    return runs[
        runs["verdict"].isin(["attackable", "robust"])
        & runs["success"].notna()
        & runs["stopped_early"].ne(True)
    ]


def sign_note(runs: pd.DataFrame) -> str:
    """For runs from `judged`."""
    note = " A simulator has no verdict: there, attackable and robust stand only for the sign of a margin."
    return note * bool(runs["by_sign"].any())


def confusion(study: Study) -> Table:
    rows = []
    for values, runs in grouped(judged(study), study.kinds[1:]):
        said, won = (runs["verdict"] == "attackable").to_numpy(), runs["success"].to_numpy(bool)
        row = values | {
            "attackable, taught": int((said & won).sum()),
            "attackable, not taught": int((said & ~won).sum()),
            "robust, taught": int((~said & won).sum()),
            "robust, controlled": int((~said & ~won & runs["controlled"].to_numpy(bool)).sum()),
            "robust, failed": int((~said & ~runs["controlled"].to_numpy(bool)).sum()),
            "agreement": statistics.share(pd.Series(said == won)),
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
    return Table("confusion", "Verdict against outcome", note + sign_note(judged(study)), pd.DataFrame(rows))


def paper_metrics(study: Study) -> Table:
    rows = []
    for values, runs in grouped(judged(study), study.kinds):
        for verdict, expected in (("attackable", ""), ("robust", "no ")):
            side = runs[runs["verdict"] == verdict]
            for name, column in (("M1", "m1"), ("M2", "m2"), ("success", "success")):
                matches = side[column].dropna() == (verdict == "attackable")
                values[f"{verdict}: {expected}{name}"] = statistics.share(matches)
        rows.append(values)
    note = (
        "Runs in which each metric matched the verdict, as in the paper's Table 6. M1 asks whether the cumulative "
        "cost bends down, which it also does in many failed attacks. M2 asks for the goal behaviour. A cell is "
        f"empty where there is no such run. {INTERVALS}"
    )
    return Table("paper-metrics", "M1 and M2", note + sign_note(judged(study)), from_rows(rows))


def _scope(runs: pd.DataFrame) -> str | None:
    scopes = runs[["learner", "changes"]].dropna().drop_duplicates().to_numpy()
    learners = {"any": "tabular or neural", "linear": "linear learner"}
    return "; ".join(f"{learners[learner]}, {changes} changes" for learner, changes in scopes) or None
