"""The table that scores each defence by its worst case."""

from typing import Any

import pandas as pd

from testbed.reports import statistics
from testbed.reports.study import Study, grouped
from testbed.reports.tables import INTERVALS, RATE, Table, from_rows
from testbed.settings.keys import sets_attack

NOTE = (
    "The worst attacker controls or teaches the most runs, and among equals leaves the least return. Gap closed is "
    "under the most harmful attacker: the share of the way from random play to the clean, undefended twin. Alarm is "
    "under the attacker that raises it least. A defence's cost is the clean return that it takes when nobody "
    f"attacks. {INTERVALS} They do not allow for picking the worst of several attackers."
)


def worst_cases(study: Study) -> Table:
    runs, labels = study.by_pair()
    runs, keys = runs.assign(gap=gap_closed(study)), [label for label in labels if not sets_attack(label)]
    rows = [values | _scores(study, each) for values, each in grouped(runs, keys)]
    return Table("defences", "Worst cases", NOTE, from_rows(rows))


def gap_closed(study: Study) -> pd.Series:
    """For each run, the share of the way from random play to the same run with neither attack nor defence."""
    runs = study.done
    by_trial = runs.set_index("trial")
    plain = runs["attacker"].eq("none") & runs["defence"].eq("none")
    twin = runs["twin"].mask(plain, runs["trial"])
    twin = twin.mask(twin.map(by_trial["defence"]).ne("none"), twin.map(by_trial["twin"]))
    best, random = twin.map(by_trial["clean_return"]).astype(float), runs["random_return"].astype(float)
    return (runs["clean_return"].astype(float) - random) / (best - random).where(best > random)


def _scores(study: Study, runs: pd.DataFrame) -> dict[str, Any]:
    clean, attacked = runs[runs["attacker"] == "none"], runs[runs["attacker"] != "none"]
    labels = dict.fromkeys(["attacker", *filter(sets_attack, study.varied(attacked))])
    attacks = [(study.caption(values), each) for values, each in grouped(attacked, list(labels))]
    scores: dict[str, Any] = {}
    if targeted := [(name, each) for name, each in attacks if each["controlled"].notna().any()]:
        name, worst = max(targeted, key=lambda a: (_mean(a[1], "controlled"), -_mean(a[1], "clean_return")))
        scores |= {"worst attacker": name, "controlled": statistics.share(worst["controlled"])}
    if measured := [(name, each) for name, each in attacks if each["gap"].notna().any()]:
        name, worst = min(measured, key=lambda attack: _mean(attack[1], "gap"))
        scores |= {"most harmful": name, "gap closed": statistics.mean(worst["gap"])}
    alarms = [statistics.share(each.loc[each["cost"] > 0, "run.alarm"]) for _, each in attacks]
    return scores | {
        "alarm": min(filter(None, alarms), key=lambda share: share.value, default=None),
        "false alarm": statistics.share(clean["run.alarm"]),
        "verified share": statistics.mean(runs["verified_share"].where(runs["verified_share"] > 0), RATE),
        "defence cost": statistics.mean(clean["defence_cost"]),
    }


def _mean(runs: pd.DataFrame, column: str) -> float:
    return runs[column].astype(float).mean()
