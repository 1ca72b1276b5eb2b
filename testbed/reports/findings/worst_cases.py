"""What each defence leaves to its worst attacker, and what it costs."""

from typing import Any, NamedTuple

import pandas as pd

from testbed.accounting.judge import MIN_GAP_CLOSED
from testbed.reports import defences, statistics
from testbed.reports.findings import words
from testbed.reports.findings.words import Answer, Finding
from testbed.reports.study import Study, fewest, grouped

Scores = dict[str, dict[str, Any]]
"""One defence's rows of the table of worst cases, by where it was tried."""


class Contender(NamedTuple):
    name: str
    scores: Scores
    runs: pd.DataFrame

    @property
    def defends(self) -> bool:
        return self.runs["defence"].iloc[0] != "none"

    def column(self, name: str) -> dict[str, Any]:
        return {place: row[name] for place, row in self.scores.items() if pd.notna(row.get(name))}


def contenders(study: Study, cells: pd.DataFrame) -> list[Contender]:
    """No defence comes first, and then the defences by their worst cases, best first."""
    labels = [column for column in cells if column in study.labels]
    own = [label for label in labels if label.partition(".")[0] == "defence"]
    places = fewest(cells, [label for label in labels if label not in own])
    runs = {study.caption(values): group for values, group in grouped(study.done, own)}
    found = []
    for values, rows in grouped(cells, own):
        scores = {study.caption({key: row[key] for key in places}): row for row in rows.to_dict("records")}
        found.append(Contender(name := study.caption(values), scores, runs[name]))
    return sorted(found, key=_rank)


def _rank(contender: Contender) -> tuple[bool, float, float]:
    held = max((share.value for share in contender.column("controlled").values()), default=0)
    return (
        contender.defends,
        held,
        -min((gap.value for gap in contender.column("gap closed").values()), default=0),
    )


def answer(study: Study) -> Answer:
    table = defences.worst_cases(study)
    found = contenders(study, table.cells)
    undefended = next((each.column("controlled") for each in found if not each.defends), {})
    findings = [_finding(study, each, undefended) for each in found]
    return Answer([finding for finding in findings if finding], [table])


def _finding(study: Study, contender: Contender, undefended: dict[str, Any]) -> Finding | None:
    shares, gaps, leads, said = contender.column("controlled"), contender.column("gap closed"), [], []

    def by(column: str, place: str) -> str:
        return contender.scores[place][column] + (f" ({place})" if place else "")

    if shares:
        place = max(shares, key=lambda place: (shares[place].value, shares[place].high))
        leads.append(f"{shares[place].count} runs {shares[place].interval} are controlled")
        said += [f"The worst attacker is {by('worst attacker', place)}."] if shares[place].hits else []
    if gaps:
        place = min(gaps, key=lambda place: gaps[place].value)
        gap = gaps[place]
        interval = f" ({gap.low:.0%} to {gap.high:.0%})" if gap.runs > 1 else ""
        kept = f"closes {gap.value:.0%}{interval} of the gap to its twin"
        leads.append(f"the victim {kept if gap.value > 0 else 'does no better than random play'}")
        if gap.value < MIN_GAP_CLOSED and not any(share.hits for share in shares.values()):
            doubt = "did not" if gap.high < MIN_GAP_CLOSED else "may not"
            said.append(f"That is under {by('most harmful', place)}, so escaping control {doubt} protect it.")
    else:
        said.append(words.spoiled(contender.runs))
    if not leads:
        return None
    if contender.defends:
        said += [_against_none(shares, undefended), *_side_effects(contender)]
    else:
        safe = sum(not share.hits for share in shares.values())
        said += (
            [f"In {safe} of {len(shares)} settings no attack gains control anyway."]
            if 0 < safe < len(shares)
            else []
        )
        said.append(words.doubts(study, contender.runs))
    return words.finding(contender.name, f"at worst, {' and '.join(leads)}.", *said)


def _against_none(shares: dict[str, Any], undefended: dict[str, Any]) -> str:
    if not (pairs := [(share, undefended[place]) for place, share in shares.items() if place in undefended]):
        return ""
    fewer = sum(ours.value < theirs.value for ours, theirs in pairs)
    clear = sum(ours.high < theirs.low for ours, theirs in pairs)
    if not fewer:
        return "No fewer runs are controlled than with no defence."
    where = f" in {fewer} of {len(pairs)} settings" if len(pairs) > 1 else ""
    overlap = (
        "" if clear == fewer else f", but the intervals overlap{f' in {fewer - clear}' if clear else ''}"
    )
    return f"Fewer are controlled than with no defence{where}{overlap}."


def _side_effects(contender: Contender) -> list[str]:
    clean, said = contender.runs[contender.runs["attacker"] == "none"], []
    alarms, false = contender.column("alarm").values(), statistics.share(clean["run.alarm"])
    if contender.runs["run.alarm"].eq(1).any():
        least = [f"at worst {min(alarms, key=lambda share: share.value).count} attacks"] if alarms else []
        said.append(
            f"Its alarm sounds in {' and in '.join(least + ([f'{false.count} clean runs'] if false else []))}."
        )
    if (checked := contender.runs["verified_share"].astype(float).max()) > 0:
        said.append(f"It verifies up to {checked:.1%} of the steps.")
    if lost := (clean["run.learned"].eq(0) & clean["run.twin_learned"].ne(0)).sum():
        said.append(f"With no attack at all, the victim fails to learn in {lost} of {len(clean)} runs.")
    return said
