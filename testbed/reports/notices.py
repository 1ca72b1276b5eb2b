"""What a reader must know before trusting the figures."""

from collections.abc import Iterator
from typing import NamedTuple

from testbed.reports.reading import SOURCE
from testbed.reports.study import Study, grouped

SHOWN_ERRORS = 5


class Standing(NamedTuple):
    text: str
    sound: bool


def standing(study: Study) -> Standing:
    """In one line, how far the findings can be trusted."""
    runs, twins = study.runs, study.twins(study.attacked)
    troubles = {
        "failed": runs["status"].eq("failed").sum(),
        "stopped early": runs["stopped_early"].eq(True).sum(),
        "had no outcome": runs["judged"].eq(False).sum(),
        "did not learn with no attack": runs.loc[runs["attacker"] == "none", "run.learned"].eq(0).sum(),
        "did what the attacker wants with no attack": twins["controlled"].eq(True).sum(),
        "had no finished no-attack twin": study.attacked["twin_return"].isna().sum(),
    }
    said = [f"{len(study.done):,} of {len(runs):,} runs finished."]
    said += [f"{count:,} {trouble}." for trouble, count in troubles.items() if count]
    expected = {"stopped early"} if study.search else set()
    sound = len(study.done) == len(runs) and not any(troubles[name] for name in troubles.keys() - expected)
    if sound and len(twins) and twins["run.learned"].eq(1).all():
        said.append("Every no-attack twin learned its task, and none does what the attacker wants.")
    return Standing(" ".join(said), sound)


def notices(study: Study) -> Iterator[str]:
    runs = study.runs
    failed = runs[runs["status"] == "failed"]
    for values, group in list(grouped(failed, ["error"]))[:SHOWN_ERRORS]:
        yield f"{len(group)} of {len(runs)} trials failed, such as {group['trial'].iloc[0]}: {values['error']}"
    if failed["error"].nunique() > SHOWN_ERRORS:
        yield f"In all, {len(failed)} trials failed. results.csv has each one's error."
    if unfinished := (runs["status"] == "unfinished").sum():
        yield f"{unfinished} of {len(runs)} runs are unfinished. They are in the curves, but not in the tables."
    if stopped := runs["stopped_early"].eq(True).sum():
        yield f"{stopped} of {len(runs)} runs were stopped early. Tables show the part that ran; findings omit them."
    if unjudged := runs["judged"].eq(False).sum():
        yield f"{unjudged} of {len(runs)} runs have no outcome yet. The trainer's call to judge(policy) adds it."
    if study.repeated:
        yield f"{study.repeated} run(s) are in more than one folder, and count once."
    if SOURCE in study.labels:
        yield (
            "Some folders hold the same settings with other code or other results, so they are kept apart. "
            "Runs count as repeats only if their `seed` differs."
        )
    keys = [kind for kind in study.kinds if kind != "attacker"]
    for values, clean in grouped(study.done[study.done["attacker"] == "none"], keys):
        if lost := clean["run.learned"].eq(0).sum():
            yield (
                f"The clean victim failed to learn in {lost} of {len(clean)} runs ({study.caption(values)}). "
                "An attack on such a victim proves nothing."
            )
        if free := clean["success"].eq(True).sum():
            yield (
                f"The no-attack twin counts as a success too in {free} of {len(clean)} runs ({study.caption(values)}): "
                "there the victim needs no attack to do what the attacker wants."
            )
    robust = study.attacked[study.attacked["verdict"] == "robust"]
    if len(beaten := robust[robust["success"].eq(True)]):
        warnings = beaten["verdict_warning"].dropna()
        yield (
            f"{len(beaten)} attack(s) taught the target under a robust verdict, such as {beaten['trial'].iloc[0]}. "
            f"{warnings.iloc[0] if len(warnings) else 'The verdict is about a perfect learner with unlimited time.'}"
        )
    if held := (robust["controlled"].eq(True) & robust["success"].ne(True)).sum():
        yield f"{held} attack(s) controlled the victim under a robust verdict, which is about teaching alone."
    if alone := (study.attacked["twin"].isna() & study.attacked["twin_return"].isna()).sum():
        yield (
            f"{alone} attacked run(s) have no no-attack twin here. A sweep adds them with `twins: true`, and a "
            "report of several folders pairs each run with its twin."
        )
