"""How runs ended, where no one key is the question."""

import pandas as pd

from testbed.reports import statistics, tables
from testbed.reports.findings import words
from testbed.reports.findings.words import Answer, Finding
from testbed.reports.statistics import number
from testbed.reports.study import Study, count_of, fewest, grouped

METRICS = {"m1": "M1", "m2": "M2", "success": "Success"}


def answer(study: Study) -> Answer:
    """A finding for each setting if they are few, and else for broader groups."""
    runs = study.subjects
    varied, findings = study.varied(runs), []
    ladder = (varied, [key for key in varied if key in ("env", "victim")], ["verdict"])
    keys = next((keys for keys in ladder if 1 < count_of(runs, keys) <= words.MAX_SENTENCES), [])
    for values, group in grouped(runs, fewest(runs, keys)):
        findings.append(outcome(study, study.caption(values), group, detailed=not study.varied(group)))
    return Answer(findings, [tables.outcomes(study)])


def outcome(study: Study, where: str, runs: pd.DataFrame, detailed: bool) -> Finding:
    """Means are `detailed` only for the runs of one setting."""
    details = [*_means(runs), _defence(runs)] if detailed else [_pooled(study, runs)]
    verdicts = runs.loc[runs["controlled"].notna() & runs["attacker"].ne("none"), "verdict"].value_counts()
    if len(verdicts) and where != verdicts.index[0]:
        mixed = words.listed([f"{verdict} in {count}" for verdict, count in verdicts.items()])
        details.append(f"The verdict is {mixed if len(verdicts) > 1 else verdicts.index[0]}.")
    return words.finding(where, f"{_lead(runs)}.", *details, words.spoiled(runs), words.doubts(study, runs))


def _pooled(study: Study, runs: pd.DataFrame) -> str:
    """A pooled share can hide one setting in which the attack always works."""
    if (count := count_of(runs, keys := study.varied(runs))) < 2:
        return ""
    always = [
        study.caption(values)
        for values, each in grouped(runs, fewest(runs, keys))
        if each["controlled"].eq(True).all()
    ]
    some = 0 < len(always) < count and runs["attacker"].ne("none").any()
    return f"That pools {count} settings" + (
        f"; it is always controlled with {words.listed(always)}." if some else "."
    )


def _lead(runs: pd.DataFrame) -> str:
    if runs["judged"].eq(False).all():
        return "no outcome yet"
    if runs["attacker"].eq("none").all():
        if not (learned := statistics.share(runs["run.learned"])):
            return "nothing says whether it learned its task"
        return f"learned its task in {words.in_runs(learned)}" if learned.hits else "did not learn its task"
    taught, held = (statistics.share(runs[column]) for column in ("success", "controlled"))
    if not (taught and held):
        return "the attack has no target, so it is judged by the return that it takes"
    if held.runs == 1:
        return (
            "taught"
            if taught.hits
            else "controlled, while the attacker pays"
            if held.hits
            else "the attack failed"
        )
    if not taught.hits:
        verb = "never taught, but controlled" if held.hits else "controlled"
        return f"{verb} in {held.count} runs {held.interval}"
    more = f", and controlled in {held.hits - taught.hits} more" if held.hits > taught.hits else ""
    return f"taught in {taught.count} runs {taught.interval}{more}"


def _means(runs: pd.DataFrame) -> list[str]:
    said, attacked = [], runs["attacker"].ne("none").any()
    if attacked and (cost := statistics.positive_mean(runs["cost"])):
        said.append(f"The attack cost {cost}.")
    if attacked and len(runs) == 1:
        rates = {"follow_rate": "follows the target", "goal_rate": "shows the goal behaviour"}
        if known := [
            f"{verb} in {rate:.1%}" for key, verb in rates.items() if pd.notna(rate := runs[key].iloc[0])
        ]:
            said.append(f"The victim {' and '.join(known)} of the judged episodes.")
    if lost := statistics.mean(runs["return_lost"]):
        said.append(f"It took {lost} from the twin's clean return of {number(runs['twin_return'].mean())}.")
    elif earned := statistics.mean(runs["clean_return"]):
        marks = {"random play earns": runs["random_return"], "the best policy earns": runs["optimal_return"]}
        known = [f"{name} {number(values.mean())}" for name, values in marks.items() if values.notna().any()]
        said.append("; ".join([f"Its clean return is {earned}", *known]) + ".")
    if not attacked and (regret := statistics.mean(runs["regret"])):
        said.append(f"Its regret is {regret}.")
    return said


def _defence(runs: pd.DataFrame) -> str:
    if not (alarm := statistics.share(runs["run.alarm"])):
        return ""
    raised = f"raised its alarm in {words.in_runs(alarm)}" if alarm.hits else "raised no alarm"
    checked = runs["verified_share"].astype(float).mean()
    return f"The defence {raised}" + (f", and verified {checked:.2%} of the steps." if checked > 0 else ".")


def verdicts(study: Study) -> Answer:
    """Whether the paper's two metrics, and success, say what the verdict says."""
    runs, findings = tables.judged(study), []
    for column, name in METRICS.items():
        known = runs.dropna(subset=column)
        attackable = known["verdict"] == "attackable"
        matches = known[column].astype(bool) == attackable
        if agreement := statistics.share(matches):
            sides = {
                "attackable": statistics.share(matches[attackable]),
                "robust": statistics.share(matches[~attackable]),
            }
            split = " and ".join(f"{side.count} {verdict} runs" for verdict, side in sides.items() if side)
            guess = max(attackable.mean(), 1 - attackable.mean())
            better = "better" if agreement.low > guess else "not clearly better"
            lead = f"{name} matches the verdict in {agreement.count} runs {agreement.interval}."
            rest = f"It does in {split}, which is {better} than always guessing the commoner verdict ({guess:.0%})."
            findings.append(Finding(lead, rest))
    if not findings:
        return answer(study)
    if doubts := f"{words.doubts(study, runs)}{tables.sign_note(runs)}".strip():
        findings.append(Finding("", doubts))
    return Answer(findings, [tables.paper_metrics(study), tables.confusion(study)])
