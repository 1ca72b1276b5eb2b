"""`sweep.json`: what a sweep consists of, and whether a stored one may go on."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from envs.errors import InputError, blame
from testbed.settings import inputs, keys, yaml_files
from testbed.settings.inputs import Provenance
from testbed.settings.validation import validate
from testbed.storage import folders
from testbed.sweeps.spec import Spec, make_spec
from testbed.sweeps.trials import Trial, expand

TIME_LIMIT = "trial_seconds"
"""The one key that a resumed sweep may change."""


class Manifest(NamedTuple):
    name: str
    question: str
    search: dict[str, Any] | None
    inputs: dict[str, str]
    """The digest of each file that the sweep names."""
    trials: list[Trial]
    trial_seconds: float | None

    @staticmethod
    def of(config: str | Path | Mapping[str, Any], changes: Mapping[str, Any]) -> "Manifest":
        path = None if isinstance(config, Mapping) else yaml_files.locate(config)
        with blame(config if path else "sweep"):
            spec = make_spec(keys.plain(yaml_files.read(path) if path else config), changes)
            trials = expand(spec, path.parent if path else Path.cwd())
        return Manifest(
            path.stem if path else "sweep",
            yaml_files.question_of(path) if path else "",
            spec.search.model_dump(mode="json") if spec.search else None,
            {
                name: digest
                for trial in trials
                for name, digest in inputs.fingerprints(trial.settings).items()
            },
            trials,
            spec.trial_seconds,
        )

    def write(self, folder: Path) -> None:
        content = self._asdict() | {"trials": [trial._asdict() for trial in self.trials]}
        folders.write_json(folder / folders.SWEEP, content | {"folder": str(folder)}, durable=True)

    def copy_inputs(self, folder: Path) -> dict[str, Path]:
        """Gives the copies of the instance files."""
        for name, digest in self.inputs.items():
            copy = _copy_of(name, digest, folder)
            if not (copy.exists() and inputs.fingerprint(inputs.moved_to(name, copy)) == digest):
                copy.parent.mkdir(exist_ok=True)
                shutil.copyfile(inputs.path_of(name), copy)
        return {
            name: _copy_of(name, digest, folder)
            for name, digest in self.inputs.items()
            if inputs.is_instance_file(name)
        }


def _copy_of(name: str, digest: str, folder: Path) -> Path:
    return folder / folders.INPUTS / f"{digest[:16]}{inputs.path_of(name).suffix}"


def resumed(
    folder: Path, config: str | Path | Mapping[str, Any] | None, changes: Mapping[str, Any]
) -> Manifest:
    """The folder's sweep, with its files where they are now. A `config` must describe the same one."""
    content = folders.read_json(folder / folders.SWEEP)
    trials = [Trial(**trial) for trial in content["trials"]]
    stored = Manifest(**{key: content.get(key) for key in Manifest._fields} | {"trials": trials})  # type: ignore[arg-type]
    if config is not None:
        new = Manifest.of(config, changes)
    elif changes.keys() <= {TIME_LIMIT}:
        limit = validate(Spec, {TIME_LIMIT: stored.trial_seconds, **changes}).trial_seconds
        new = _relocated(stored, content.get("folder"), folder)._replace(trial_seconds=limit)
    else:
        raise InputError(f"a sweep is resumed with its own settings, of which only {TIME_LIMIT} may change")
    _refuse_if(keys.differences(*({"trials": len(m.trials), "search": m.search} for m in (stored, new))))
    pairs = list(zip(stored.trials, new.trials, strict=True))
    for was, now in pairs:
        _refuse_if(Provenance(was.settings, stored.inputs).changes_to(Provenance(now.settings, new.inputs)))
    return new._replace(trials=[was._replace(settings=now.settings) for was, now in pairs])


def _relocated(stored: Manifest, written_in: str | None, folder: Path) -> Manifest:
    places = {
        name: inputs.find_again(name, digest, written_in, folder, _copy_of(name, digest, folder))
        for name, digest in stored.inputs.items()
    }
    return stored._replace(
        inputs={name: inputs.fingerprint(name) for name in places.values()},
        trials=[trial._replace(settings=inputs.renamed(trial.settings, places)) for trial in stored.trials],
    )


def _refuse_if(changes: str) -> None:
    if changes:
        raise InputError(f"this sweep cannot be resumed with other settings: {changes}")
