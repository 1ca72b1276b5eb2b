"""A sweep from its folder's state to its table: the checks, the cluster, and the runs that are left."""

import json
import os
from contextlib import ExitStack, suppress
from pathlib import Path

from envs.errors import RunError
from testbed import progress
from testbed.launcher import is_embedded, ray_running
from testbed.runs import lone
from testbed.settings import inputs, keys
from testbed.settings.plan import make_plan
from testbed.settings.world import World
from testbed.storage import folders, recovery
from testbed.storage.places import Place, Superseded
from testbed.sweeps import table
from testbed.sweeps.manifest import Manifest
from testbed.sweeps.roster import Roster
from testbed.sweeps.spec import Search
from testbed.sweeps.trials import Trial
from testbed.training import cache


def pull_state(place: Place) -> None:
    """All that decides what is left of a stored sweep."""
    place.pull(folders.SWEEP, folders.RESULT, folders.ERROR, folders.STOP, folders.UNSAVED)
    (place / folders.INPUTS).pull("*")


def complete(
    manifest: Manifest, place: Place, resume: bool, address: str | None, cpus: int | None, show_progress: bool
) -> None:
    """Runs the trials that are unfinished, failed or damaged, and writes `results.csv`."""
    folder = place.path
    waiting = [trial for trial in manifest.trials if not recovery.is_finished(folder / trial.name)]
    if not waiting:
        with place.claimed():
            manifest.record(folder)
            return _write_table(place)
    if (folder / folders.SWEEP).exists():
        for trial in waiting:
            _check_resumable(trial, folder / trial.name)
    world = World.here(value for trial in waiting for _, value in keys.flatten(trial.settings))
    with ray_running(cpus, address), ExitStack() as stack:
        from testbed.cluster import capacity, nodes
        from testbed.sweeps.tuning import RETRIES, settle
        from testbed.sweeps.worker import Shared

        for trial in {json.dumps(trial.bundles): trial for trial in waiting}.values():
            capacity.check(trial.bundles, f"trial {trial.name}")
        # Claiming a bucket would stop whoever has begun there since.
        place.check_usable(folders.SWEEP, resume)
        check_claim = stack.enter_context(place.claimed())
        place.check_usable(folders.SWEEP, resume)
        inspector = None if is_embedded() else stack.enter_context(nodes.inspecting(place))
        place.pull(folders.SWEEP)
        manifest.record(folder)
        for trial in waiting:
            recovery.reopen(folder / trial.name)
        copies = {name: copy.relative_to(folder) for name, copy in manifest.copy_inputs(folder).items()}
        place.push()
        shared = Shared(
            place.address,
            manifest.trials,
            Search.model_validate(manifest.search) if manifest.search else None,
            manifest.trial_seconds,
            world,
            manifest.inputs,
            copies,
            _cache_for(place),
            inspector.admission if inspector else None,
        )

        def patrol() -> None:
            check_claim()
            if inspector:
                inspector.look()

        try:
            with progress.bar("runs", len(manifest.trials), shown=show_progress) as advance:
                settle(shared, roster := Roster(place, manifest.trials, waiting, advance), patrol)
            if roster.waiting and inspector:
                inspector.look(wait=True)  # It may be a node's fault.
            for number in sorted(roster.waiting):
                roster.fail(number, f"Its process was lost {RETRIES + 1} times in a row\n")
            roster.await_files()
        except BaseException as error:
            with suppress(RunError):  # The first cause is the one to tell.
                if not isinstance(error, Superseded):
                    _write_table(place)
            raise
        _write_table(place)


def _cache_for(place: Place) -> str:
    """Nodes share no home folder, so without a cache of the user's choosing they use the sweep's."""
    one_machine = is_embedded() and isinstance(place.location(), Path)
    if one_machine or os.environ.get(cache.VARIABLE):
        return str(cache.folder())
    return (place / folders.CACHE).address


def _check_resumable(trial: Trial, folder: Path) -> None:
    """Making its plan also loads the plug-ins that the workers are sent."""
    settings = make_plan(trial.settings).settings
    lone.check_resumable(folder, inputs.Provenance(settings, inputs.fingerprints(settings)))


def _write_table(place: Place) -> None:
    place.pull(folders.RESULT, folders.ERROR)
    table.write_csv(table.collect(place.path), place.path / folders.TABLE)
    place.push()
