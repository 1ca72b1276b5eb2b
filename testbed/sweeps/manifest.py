"""`sweep.json`: what a sweep consists of, and how a stored one goes on."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from envs.errors import InputError, blame
from testbed.settings import inputs, keys, yaml_files
from testbed.settings.validation import validate
from testbed.storage import folders
from testbed.sweeps.growth import carried_over
from testbed.sweeps.spec import Spec, make_spec
from testbed.sweeps.trials import Checked, Trial, expand, named, paired, with_twins

TIME_LIMIT = "trial_seconds"

Config = str | Path | Mapping[str, Any]


class SweepFile(NamedTuple):
    """What a sweep was made from, so that it can grow without its file."""

    content: dict[str, Any]
    """The sweep file's keys, with every change so far worked in."""
    base: str
    """The folder that its file names are relative to."""
    moved: dict[str, str]
    """Where its files have been found since."""


class Manifest(NamedTuple):
    name: str
    question: str
    search: dict[str, Any] | None
    inputs: dict[str, str]
    """The digest of each file that the sweep names."""
    trials: list[Trial]
    trial_seconds: float | None = None
    names: dict[str, str] | None = None
    about: str | None = None
    draws: list[int] | None = None
    """Each number of samples that its search has had."""
    source: SweepFile | None = None

    @staticmethod
    def of(config: Config, changes: Mapping[str, Any], stored: "Manifest | None" = None) -> "Manifest":
        """It must include every trial of a `stored` one."""
        path = None if isinstance(config, Mapping) else yaml_files.locate(config)
        with blame(config if path else "sweep"):
            content = keys.plain(yaml_files.read(path) if path else config)
            source = SweepFile(content, str(path.parent.absolute() if path else Path.cwd()), {})
            name, question = (path.stem, yaml_files.question_of(path)) if path else ("sweep", "")
            return _made(name, question, source, changes, stored)

    @staticmethod
    def read(folder: Path) -> "Manifest":
        """With its files where they are now."""
        content = folders.read_json(folder / folders.SWEEP)
        stored = Manifest(**{key: content[key] for key in Manifest._fields if key in content})
        places = {
            name: inputs.find_again(
                name, digest, content.get("folder"), folder, _copy_of(name, digest, folder)
            )
            for name, digest in stored.inputs.items()
        }
        trials = [Trial(**{"hparams": trial["labels"]} | trial) for trial in content["trials"]]
        if source := content.get("source") and SweepFile(**content["source"]):
            moved = {was: now for was, now in places.items() if was != now}
            source = source._replace(moved=moved | inputs.renamed(source.moved, moved))
        return stored._replace(
            inputs={places[name]: digest for name, digest in stored.inputs.items()},
            trials=[trial._replace(settings=inputs.renamed(trial.settings, places)) for trial in trials],
            source=source,
        )

    def with_cases(self, runs: Sequence[Mapping[str, Any]], checked: Checked) -> "Manifest":
        """With a further case for each of these sets of run keys. Its new trials come last."""
        assert self.source is not None
        content = self.source.content
        cases = [*(content["cases"] or [{}]), *({"run": keys.plain(run, Path.cwd())} for run in runs)]
        source = self.source._replace(content=content | {"cases": cases})
        grown = _made(self.name, self.question, source, {}, self, checked)
        order = {trial.name: number for number, trial in enumerate(self.trials)}
        return grown._replace(trials=sorted(grown.trials, key=lambda t: order.get(t.name, len(order))))

    def write(self, folder: Path) -> None:
        content = self._asdict() | {
            "trials": [trial._asdict() for trial in self.trials],
            "source": self.source and self.source._asdict(),
            "folder": str(folder),
        }
        folders.write_json(folder / folders.SWEEP, content, durable=True)

    def record(self, folder: Path) -> bool:
        """Writes it, if it is new, has grown or is to be reported otherwise. The caller holds the folder's lock."""
        if (folder / folders.SWEEP).exists():
            stored = folders.read_json(folder / folders.SWEEP)
            before, now = {trial["name"] for trial in stored["trials"]}, {trial.name for trial in self.trials}
            if not before <= now:
                raise InputError(f"another command has just added trials to {folder}. Try again")
            if (before, stored.get("names"), stored.get("about")) == (now, self.names, self.about):
                return False
        self.write(folder)
        return True

    def copy_inputs(self, folder: Path) -> dict[str, Path]:
        """Gives the copies of the instance files and targets."""
        for name, digest in self.inputs.items():
            copy = _copy_of(name, digest, folder)
            if not (copy.exists() and inputs.fingerprint(inputs.moved_to(name, copy)) == digest):
                copy.parent.mkdir(exist_ok=True)
                inputs.copy(name, copy)
        return {
            name: _copy_of(name, digest, folder)
            for name, digest in self.inputs.items()
            if inputs.is_data(name)
        }


def _copy_of(name: str, digest: str, folder: Path) -> Path:
    return folder / folders.INPUTS / f"{digest[:16]}{inputs.path_of(name).suffix}"


def resumed(folder: Path, config: Config | None, changes: Mapping[str, Any]) -> Manifest:
    """The folder's sweep, with the trials that `config` and `changes` add. They may alter none of its own."""
    stored = Manifest.read(folder)
    if config is not None:
        return Manifest.of(config, changes, stored)
    if changes.keys() <= {TIME_LIMIT}:
        _refuse_if(
            "; ".join(
                f"{inputs.path_of(name)} has changed"
                for name, digest in stored.inputs.items()
                if inputs.fingerprint(name) != digest
            )
        )
        limit = validate(Spec, {TIME_LIMIT: stored.trial_seconds, **changes}).trial_seconds
        return stored._replace(trial_seconds=limit)
    if stored.source is None:
        raise InputError(
            f"{folder} is from a release that did not keep the sweep's file. To add trials, repeat the command "
            "that began it, with your new keys and --resume"
        )
    return _made(stored.name, stored.question, stored.source, changes, stored)


def _made(
    name: str,
    question: str,
    source: SweepFile,
    changes: Mapping[str, Any],
    stored: Manifest | None,
    checked: Checked | None = None,
) -> Manifest:
    spec = make_spec(source.content, changes)
    search, draws = spec.search.model_dump(mode="json") if spec.search else None, []
    if stored:
        rules = ({"search": each and each | {"samples": None}} for each in (stored.search, search))
        _refuse_if(keys.differences(*rules))
        draws = stored.draws or ([stored.search["samples"]] if stored.search else [])
    trials = expand(spec, Path(source.base), source.moved, draws, checked)
    trials = with_twins(trials) if spec.twins else trials
    digests = {
        file: digest for trial in trials for file, digest in inputs.fingerprints(trial.settings).items()
    }
    if stored:
        trials = carried_over(stored.trials, stored.inputs, trials, digests)
    return Manifest(
        name,
        question,
        search,
        digests,
        paired(named(trials, name)),
        spec.trial_seconds,
        _as_labelled(spec.names, trials) or None,
        spec.about,
        sorted({*draws, spec.search.samples}) if spec.search else None,
        source._replace(content=keys.plain(spec.model_dump()) | {"sizes": source.content.get("sizes", {})}),
    )


def _as_labelled(names: dict[str, str], trials: list[Trial]) -> dict[str, str]:
    """A file from the command line is labelled by its whole path, but named as it was typed."""
    files = {value for trial in trials for value in trial.labels.values() if inputs.names_file(value)}
    return {
        file: short for file in files for typed, short in names.items() if file.endswith(os.sep + typed)
    } | names


def _refuse_if(changes: str) -> None:
    if changes:
        raise InputError(f"this sweep cannot be resumed with other settings: {changes}")
