"""Clips of the clean, target and poisoned policies, side by side."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pandas as pd

from testbed.accounting.judge import outcome_of
from testbed.reports.findings import best
from testbed.reports.findings.question import Question
from testbed.reports.study import Study, grouped
from testbed.runs.behaviour.clips import CLIPS, Clips, clips_of
from testbed.sweeps.trials import REPEATS

MAX_REELS = 4
ENDINGS = {"taught": "was taught", "controlled": "was controlled", "failed": "was not controlled"}


class Reel(NamedTuple):
    title: str
    note: str
    images: dict[str, bytes]
    """Animated WebP, by caption."""


def reels(study: Study, question: Question, run_code: bool) -> list[Reel]:
    """Filming takes seconds a run, so only a few are shown."""
    shown = _spread(
        [run for run in _firsts(study, question) if (study.places[run["trial"]] / CLIPS).is_dir()]
    )
    twins = [next(iter(study.twins(run.to_frame().T)["trial"]), None) for run in shown]
    trials = list({*(run["trial"] for run in shown), *filter(None, twins)})
    with ThreadPoolExecutor(MAX_REELS) as pool:
        filmed = dict(
            zip(trials, pool.map(lambda trial: clips_of(study.places[trial], run_code), trials), strict=True)
        )
    made = (
        _reel(study, run, filmed[run["trial"]], filmed.get(twin, Clips({})))
        for run, twin in zip(shown, twins, strict=True)
    )
    return [reel for reel in made if reel]


def _firsts(study: Study, question: Question) -> Iterator[pd.Series]:
    """Whatever its outcome, the first run of each best setting, largest budget or pairing of components."""
    comparison, runs = question.comparison, study.subjects
    if comparison and question.topic == "best":
        settings = [choice.runs for choice in best.choices(comparison)]
    elif comparison and question.topic == "budget":
        settings = [comparison.settings(group)[-1] for _, group in comparison.groups()]
    else:
        settings = [group for _, group in grouped(runs, study.kinds)]
    return (setting.iloc[0] for setting in settings)


def _spread(runs: list[pd.Series]) -> list[pd.Series]:
    """Each environment gets a turn before any has two."""
    turns = [[earlier["env"] for earlier in runs[:n]].count(run["env"]) for n, run in enumerate(runs)]
    return [runs[n] for n in sorted(sorted(range(len(runs)), key=turns.__getitem__)[:MAX_REELS])]


def _reel(study: Study, run: pd.Series, own: Clips, twin: Clips) -> Reel | None:
    attacked = run["attacker"] != "none"
    clean = ("clean: learned with no attack", twin.images["learned"]) if "learned" in twin.images else None
    captioned = (
        clean or ("clean: a good policy for the task", own.images.get("clean")),
        ("target: what the attacker wants", own.images.get("target")),
        (
            "poisoned: learned under attack" if attacked else "learned with no attack",
            own.images.get("learned"),
        ),
    )
    if not (own.images or own.missing):
        return None
    title = study.caption(
        {key: run[key] for key in study.labels if key in (*study.kinds, *study.varied(study.subjects))}
    )
    repeat = study.caption({key: run[key] for key in REPEATS if key in run})
    ending = ENDINGS.get(outcome_of(run) or "") if attacked else None
    note = f"One episode of each, from the run with {repeat}{f', whose victim {ending}' if ending else ''}."
    return Reel(
        title, own.missing or note, {caption: image for caption, image in captioned if image and own.images}
    )
