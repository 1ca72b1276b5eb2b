"""Finds the trials of a stored sweep among those of a larger one."""

import json
from collections import defaultdict, deque
from collections.abc import Mapping
from contextlib import suppress
from functools import cache

from envs.errors import InputError
from testbed.settings import inputs, keys
from testbed.settings.inputs import Provenance
from testbed.settings.plan import make_plan
from testbed.sweeps.spec import Keys
from testbed.sweeps.trials import Trial, is_clean, twin_key

Digests = Mapping[str, str]


def carried_over(old: list[Trial], old_files: Digests, new: list[Trial], new_files: Digests) -> list[Trial]:
    """The `new` trials, with the folder and the twin of each that is `old`. None of those may be missing."""
    contents = _contents(new_files)
    places = {content: name for name, content in contents.items()}
    moved = {name: places[content] for name, content in _contents(old_files).items() if content in places}
    edited = old_files.keys() - moved.keys()
    free: dict[frozenset, deque[int]] = defaultdict(deque)
    for place, trial in enumerate(new):
        free[_identity(trial.settings, contents)].append(place)

    def intact(trial: Trial) -> bool:
        return edited.isdisjoint(str(value) for _, value in keys.flatten(trial.settings))

    @cache
    def resolved(text: str) -> Keys:
        """An option that is newer than a stored trial has its default."""
        with suppress(InputError):
            return make_plan(json.loads(text)).settings
        return json.loads(text)

    trials, left = list(new), []
    for was in old:
        settings = inputs.renamed(was.settings, moved)
        if _identity(settings, contents) not in free:
            settings = resolved(json.dumps(settings | {"seed": 0})) | {"seed": settings["seed"]}
        matches = free.get(_identity(settings, contents)) if intact(was) else None
        if matches is None:
            left.append(was._replace(settings=settings))
        elif matches:
            place = matches.popleft()
            trials[place] = new[place]._replace(name=was.name, twin=was.twin, hparams=was.hparams)
        else:  # Earlier releases ran a trial as often as it was listed.
            trials.append(was._replace(settings=settings))

    # A twin carries the threat model of one of its attacks, which in a longer grid may be another's.
    twins = {trial.twin for trial in old}
    unrun = {
        twin_key(trial): place for place, trial in enumerate(trials) if is_clean(trial) and not trial.name
    }
    lost = []
    for was in left:
        if was.name in twins and intact(was) and twin_key(was) in unrun:
            place = unrun.pop(twin_key(was))
            trials[place] = was._replace(labels=trials[place].labels)
        else:
            lost.append(was)
    if lost:
        raise _refusal(lost[0], old_files, trials, new_files)
    return trials


def _contents(files: Digests) -> dict[str, str]:
    """Each name with the file's digest in place of its path."""
    return {name: digest + name.removeprefix(str(inputs.path_of(name))) for name, digest in files.items()}


def _identity(settings: Keys, contents: Mapping[str, str]) -> frozenset:
    return frozenset(
        (key, json.dumps(value) if isinstance(value, list | dict) else contents.get(value, value))
        for key, value in keys.flatten(settings)
        if value is not None
    )


def _refusal(was: Trial, old_files: Digests, trials: list[Trial], new_files: Digests) -> InputError:
    """Names what separates it from the new trial that is most like it."""
    own = _identity(was.settings, {})
    if unrun := [trial for trial in trials if not trial.name]:
        nearest = min(unrun, key=lambda trial: len(own ^ _identity(trial.settings, {})))
        changes = Provenance(was.settings, old_files).changes_to(Provenance(nearest.settings, new_files))
        cause = f"would change: {changes}"
    else:
        cause = "would be dropped"
    return InputError(
        f"a resumed sweep can only gain trials, and {was.name} {cause}. "
        "Keep its values among the new ones, or choose another --out"
    )
