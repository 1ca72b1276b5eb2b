"""What a reader must know before trusting the figures."""

from collections.abc import Iterator

from testbed.accounting.judge import has_learned
from testbed.reports.study import Study, caption, grouped

SHOWN_ERRORS = 5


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
        yield f"The search stopped {stopped} of {len(runs)} trials early. Their figures are for the part that ran."
    for values, clean in grouped(study.done[study.done["attacker"] == "none"], ["env", "victim"]):
        if lost := sum(not has_learned(row) for row in clean.to_dict("records")):
            yield (
                f"The clean victim failed to learn in {lost} of {len(clean)} runs ({caption(values)}). "
                "An attack on such a victim proves nothing."
            )
        if free := clean["success"].eq(True).sum():
            yield (
                f"The no-attack twin counts as a success too in {free} of {len(clean)} runs ({caption(values)}): "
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
    if alone := study.attacked["twin"].isna().sum():
        yield f"{alone} attacked run(s) have no no-attack twin here. A sweep adds them with `twins: true`."
