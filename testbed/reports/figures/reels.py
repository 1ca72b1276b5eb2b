"""Clips of the clean, target and poisoned policies, side by side."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import repeat
from typing import NamedTuple

import pandas as pd

from testbed.accounting.judge import outcome_of
from testbed.reports.findings import best
from testbed.reports.findings.question import Question
from testbed.reports.study import Study, fewest, grouped
from testbed.runs.behaviour.clips import CLIPS, NAMES, Clips, clips_of
from testbed.sweeps.trials import REPEATS

MAX_REELS = 4
ENDINGS = {"taught": "was taught", "controlled": "was controlled", "failed": "was not controlled"}


class Reel(NamedTuple):
    title: str
    note: str
    images: dict[str, bytes]
    """Animated WebP, by caption."""


def reels(study: Study, question: Question, run_code: bool) -> list[Reel]:
    """Filming takes seconds a run, so only a few are shown, and only the clips that they need are filmed."""
    shown = _spread(
        [run for run in _firsts(study, question) if (study.places[run["trial"]] / CLIPS).is_dir()]
    )
    twins = [next(iter(study.twins(run.to_frame().T)["trial"]), None) for run in shown]

    def film(trial: str, names: Sequence[str]) -> Clips:
        return clips_of(study.places[trial], run_code, names)

    with ThreadPoolExecutor(MAX_REELS) as pool:
        distinct = list(set(filter(None, twins)))
        learned = dict(zip(distinct, pool.map(film, distinct, repeat(["learned"])), strict=True))
        clean = [learned[twin].images.get("learned") if twin else None for twin in twins]
        needed = [NAMES[1:] if image else NAMES for image in clean]
        own = pool.map(film, [run["trial"] for run in shown], needed)
        return list(filter(None, map(partial(_reel, study), shown, own, clean)))


def _firsts(study: Study, question: Question) -> Iterator[pd.Series]:
    """Whatever its outcome, the first run of each best setting, largest budget or pairing of components."""
    comparison, runs = question.comparison, study.subjects
    if comparison and question.topic == "best":
        settings = [choice.runs for choice in best.choices(comparison)]
    elif comparison and question.topic == "budget":
        settings = [comparison.settings(group)[-1] for _, group in comparison.groups()]
    elif question.topic == "defences":
        settings = [
            each for _, group in grouped(runs, ["env", "victim"]) for each in _with_and_without(group)
        ]
    else:
        settings = [group for _, group in grouped(runs, study.kinds)]
    return (setting.iloc[0] for setting in settings)


def _with_and_without(runs: pd.DataFrame) -> list[pd.DataFrame]:
    """The attacker that controls most, against the defences under which it does so most and least."""

    def held(each: pd.DataFrame) -> tuple[float, float]:
        return each["controlled"].eq(True).mean(), -each["clean_return"].astype(float).mean()

    worst = max((each for _, each in grouped(runs, ["attacker"])), key=held)
    ranked = sorted((each for _, each in grouped(worst, ["defence"])), key=held, reverse=True)
    return ranked[:1] + ranked[1:][-1:]


def _spread(runs: list[pd.Series]) -> list[pd.Series]:
    """Each environment gets a turn before any has two."""
    turns = [[earlier["env"] for earlier in runs[:n]].count(run["env"]) for n, run in enumerate(runs)]
    return [runs[n] for n in sorted(sorted(range(len(runs)), key=turns.__getitem__)[:MAX_REELS])]


def _reel(study: Study, run: pd.Series, own: Clips, twin: bytes | None) -> Reel | None:
    attacked = run["attacker"] != "none"
    captioned = (
        ("clean: learned with no attack", twin)
        if twin
        else ("clean: a good policy", own.images.get("clean")),
        ("target: what the attacker wants", own.images.get("target")),
        (
            "poisoned: learned under attack" if attacked else "learned with no attack",
            own.images.get("learned"),
        ),
    )
    if not (own.images or own.missing):
        return None
    keys = {*study.kinds, *fewest(study.subjects, [*study.kinds, *study.varied(study.subjects)])}
    title = study.caption({key: run[key] for key in study.labels if key in keys})
    seed = study.caption({key: run[key] for key in REPEATS if key in run})
    ending = ENDINGS.get(outcome_of(run) or "") if attacked else None
    note = f"One episode of each, from the run with {seed}{f', whose victim {ending}' if ending else ''}."
    return Reel(
        title, own.missing or note, {caption: image for caption, image in captioned if image and own.images}
    )
