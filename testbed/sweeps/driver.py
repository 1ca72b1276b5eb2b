"""A sweep from its folder's state to its table: the checks, the cluster, and the runs that are left."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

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
from testbed.sweeps.trials import Checked, Trial
from testbed.training import cache

if TYPE_CHECKING:
    from testbed.cluster.nodes import Admission
    from testbed.sweeps.worker import Shared

Extend = Callable[[pd.DataFrame], Sequence[Mapping[str, Any]]]


def pull_state(place: Place) -> None:
    """All that decides what is left of a stored sweep."""
    place.pull(folders.SWEEP, folders.RESULT, folders.ERROR, folders.STOP, folders.UNSAVED)
    (place / folders.INPUTS).pull("*")


def complete(
    manifest: Manifest,
    place: Place,
    resume: bool,
    address: str | None,
    cpus: int | None,
    show_progress: bool,
    extend: Extend | None = None,
) -> None:
    """Runs the trials that are unfinished, failed or damaged, and writes `results.csv`.

    Whenever all are settled, `extend` gets their table and gives the run keys of further cases.
    The sweep ends once that adds no trial.
    """
    extended = partial(_extended, place=place, extend=extend, checked={})
    while not (waiting := _unfinished(manifest.trials, place)):
        with place.claimed():
            manifest.record(place.path)
            _write_table(place)
        if (larger := extended(manifest)) is None:
            return
        manifest = larger
    if (place.path / folders.SWEEP).exists():
        for trial in waiting:
            _check_resumable(trial, place.path / trial.name)
    world = _world_of(waiting)
    address = address or os.environ.get("RAY_ADDRESS")
    with ray_running(cpus, address, meanwhile=["testbed.sweeps.tuning"]), ExitStack() as stack:
        from testbed.cluster import nodes
        from testbed.sweeps.tuning import settle

        _check_capacity(waiting)
        # Claiming a bucket would stop whoever has begun there since.
        place.check_usable(folders.SWEEP, resume)
        check_claim = stack.enter_context(place.claimed())
        place.check_usable(folders.SWEEP, resume)
        inspector = None if is_embedded() else stack.enter_context(nodes.inspecting(place))
        shared = _published(manifest, waiting, world, place, inspector.admission if inspector else None)

        def patrol(wait: bool) -> None:
            check_claim()
            if inspector:
                inspector.look(wait=wait)

        def grow() -> "Shared | None":
            nonlocal manifest
            roster.await_files()
            if (larger := extended(manifest)) is None:
                return None
            manifest, added = larger, _unfinished(larger.trials[len(manifest.trials) :], place)
            _check_capacity(added)
            roster.enrol(manifest.trials, added)
            return _published(manifest, added, _world_of(added), place, shared.admission)

        try:
            with progress.bar("runs", len(manifest.trials), shown=show_progress) as advance:
                (roster := Roster(place, advance)).enrol(manifest.trials, waiting)
                settle(shared, roster, patrol, grow if extend else None)
            roster.await_files()
        except BaseException as error:
            with suppress(RunError):  # The first cause is the one to tell.
                if not isinstance(error, Superseded):
                    _write_table(place)
            raise
        _write_table(place)


def _unfinished(trials: list[Trial], place: Place) -> list[Trial]:
    return [trial for trial in trials if not recovery.is_finished(place.path / trial.name)]


def _extended(manifest: Manifest, place: Place, extend: Extend | None, checked: Checked) -> Manifest | None:
    if extend is None:
        return None
    runs = extend(table.collect(place.path))
    larger = manifest.with_cases(runs, checked) if runs else manifest
    return larger if len(larger.trials) > len(manifest.trials) else None


def _world_of(trials: list[Trial]) -> World:
    return World.here(value for trial in trials for _, value in keys.flatten(trial.settings))


def _check_capacity(trials: list[Trial]) -> None:
    from testbed.cluster import capacity

    for trial in {json.dumps(trial.bundles): trial for trial in trials}.values():
        capacity.check(trial.bundles, f"trial {trial.name}")


def _published(
    manifest: Manifest, waiting: list[Trial], world: World, place: Place, admission: "Admission | None"
) -> "Shared":
    """Stores what the workers will read, and gives what they are to be sent. The caller has claimed `place`."""
    from testbed.sweeps.worker import Shared

    folder = place.path
    place.pull(folders.SWEEP)
    manifest.record(folder)
    for trial in waiting:
        recovery.reopen(folder / trial.name)
    copies = {name: copy.relative_to(folder) for name, copy in manifest.copy_inputs(folder).items()}
    place.push()
    return Shared(
        place.address,
        manifest.trials,
        Search.model_validate(manifest.search) if manifest.search else None,
        manifest.trial_seconds,
        world,
        manifest.inputs,
        copies,
        _cache_for(place),
        admission,
    )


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
