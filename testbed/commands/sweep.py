"""`testbed sweep`."""

import json
import os
import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd

from envs.errors import InputError, blame
from testbed.launcher import ray_running
from testbed.settings import keys, plugins, yaml_files
from testbed.settings.plan import make_plan
from testbed.settings.tasks import fingerprints, is_instance_file
from testbed.storage import folders
from testbed.sweeps import table
from testbed.sweeps.spec import Search, make_spec
from testbed.sweeps.trials import Trial, expand
from testbed.training import cache


def sweep(
    config: str | Path | Mapping[str, Any] | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | Path | None = None,
    resume: bool = False,
    address: str | None = None,
    cpus: int | None = None,
    report: bool = True,
    show_progress: bool = True,
    **settings: Any,
) -> pd.DataFrame:
    """Runs every trial of a sweep on Ray Tune. Gives the rows of `results.csv`, with the folder in `attrs`.

    A trial that fails does not stop the others: its row has `status` "failed" and an `error`. `address`, or
    else `RAY_ADDRESS`, joins a cluster. With `resume`, only what is unfinished or failed in `out` is run,
    and `config` may be left out.
    """
    folder, resuming = folders.open_out(out, folders.SWEEP, resume)
    stored = folders.read_json(folder / folders.SWEEP) if folder and resuming else None
    changes = keys.plain({**(overrides or {}), **settings}, Path.cwd())
    if config is not None:
        manifest = _manifest(config, changes)
    elif stored and not changes:
        manifest = stored | {
            "inputs": _inputs([make_plan(trial["settings"]).settings for trial in stored["trials"]])
        }
    else:
        raise InputError("name a sweep file, or continue a sweep with --resume --out and no other settings")
    if stored:
        _check_unchanged(stored, manifest)
    folder = folder or folders.fresh_name(manifest["name"]).absolute()
    _run(stored or manifest, folder, resume, address or os.environ.get("RAY_ADDRESS"), cpus, show_progress)
    if report:
        from testbed.commands.report import report as write_report

        write_report(folder)
    results = table.collect(folder)
    results.attrs["folder"] = folder
    return results


def _manifest(config: str | Path | Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """The content of `sweep.json`."""
    path = None if isinstance(config, Mapping) else yaml_files.locate(config)
    with blame(config if path else "sweep"):
        spec = make_spec(keys.plain(yaml_files.read(path) if path else config), changes)
        trials = expand(spec, path.parent if path else Path.cwd())
    return {
        "name": path.stem if path else "sweep",
        "question": yaml_files.question_of(path) if path else "",
        "search": spec.search and spec.search.model_dump(mode="json"),
        "inputs": _inputs([trial.settings for trial in trials]),
        "trials": [trial._asdict() for trial in trials],
    }


def _inputs(settings: list[dict[str, Any]]) -> dict[str, str]:
    return {name: digest for each in settings for name, digest in fingerprints(each).items()}


def _check_unchanged(stored: Mapping[str, Any], manifest: Mapping[str, Any]) -> None:
    def refuse_if(changes: str) -> None:
        if changes:
            raise InputError(f"this sweep cannot be resumed with other settings: {changes}")

    refuse_if(
        keys.differences(*({"trials": len(m["trials"]), "search": m["search"]} for m in (stored, manifest)))
    )
    for old, new in zip(stored["trials"], manifest["trials"], strict=True):
        refuse_if(keys.differences(old["settings"], new["settings"]))
    refuse_if(
        ", ".join(
            f"{name} has changed" for name, was in stored["inputs"].items() if manifest["inputs"][name] != was
        )
    )


def _run(
    manifest: dict[str, Any],
    folder: Path,
    resume: bool,
    address: str | None,
    cpus: int | None,
    show_progress: bool,
) -> None:
    trials = [Trial(**trial) for trial in manifest["trials"]]
    waiting = [trial for trial in trials if not (folder / trial.name / folders.RESULT).exists()]
    if not waiting:
        return table.write_csv(table.collect(folder), folder / folders.TABLE)
    with ray_running(cpus, address), ExitStack() as stack:
        from testbed.cluster import checks

        for trial in {json.dumps(trial.bundles): trial for trial in waiting}.values():
            checks.check_capacity(trial.bundles, f"trial {trial.name}")
        stack.callback(folders.claim(folder).release)
        resuming = folders.check_usable(folder, folders.SWEEP, resume)
        if joined := bool(address) or len(checks.live_nodes()) > 1:
            checks.check_shared(folder)
        if not resuming:
            folders.write_json(folder / folders.SWEEP, manifest, durable=True)
        stack.callback(lambda: table.write_csv(table.collect(folder), folder / folders.TABLE))
        _settle(manifest, trials, folder, joined, show_progress)


def _settle(
    manifest: dict[str, Any], trials: list[Trial], folder: Path, joined: bool, show_progress: bool
) -> None:
    from testbed.sweeps.tuning import settle
    from testbed.sweeps.worker import Shared

    for trial in trials:
        (folder / trial.name / folders.ERROR).unlink(missing_ok=True)
    copies = {
        name: folder / folders.INPUTS / f"{digest[:16]}{Path(name).suffix}"
        for name, digest in manifest["inputs"].items()
        if is_instance_file(name)
    }
    for name, copy in copies.items():
        copy.parent.mkdir(exist_ok=True)
        shutil.copyfile(name, copy)
    search = manifest["search"] and Search.model_validate(manifest["search"])
    # Nodes share no home folder, so without a cache of the user's choosing they use the sweep's.
    cache_folder = (
        folder / "cache" if joined and not os.environ.get(cache.VARIABLE) else cache.folder().absolute()
    )
    code = plugins.export(str(value) for trial in trials for _, value in keys.flatten(trial.settings))
    settle(Shared(folder, trials, search, code, manifest["inputs"], copies, cache_folder), show_progress)
