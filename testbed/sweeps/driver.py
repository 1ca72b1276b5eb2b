"""A sweep from its folder's state to its table: the checks, the cluster, and the runs that are left."""

import json
import os
from contextlib import ExitStack
from pathlib import Path

from testbed.launcher import ray_running
from testbed.runs import lone
from testbed.settings import inputs, keys
from testbed.settings.plan import make_plan
from testbed.settings.world import World
from testbed.storage import folders, recovery
from testbed.sweeps import table
from testbed.sweeps.manifest import Manifest
from testbed.sweeps.spec import Search
from testbed.sweeps.trials import Trial
from testbed.training import cache


def complete(
    manifest: Manifest, folder: Path, resume: bool, address: str | None, cpus: int | None, show_progress: bool
) -> None:
    """Runs the trials that are unfinished, failed or damaged, and writes `results.csv`."""
    waiting = [trial for trial in manifest.trials if not recovery.is_finished(folder / trial.name)]
    if not waiting:
        return _write_table(folder)
    if (folder / folders.SWEEP).exists():
        for trial in waiting:
            _check_resumable(trial, folder / trial.name)
    world = World.here(value for trial in waiting for _, value in keys.flatten(trial.settings))
    with ray_running(cpus, address), ExitStack() as stack:
        from testbed.cluster import checks
        from testbed.sweeps.tuning import settle
        from testbed.sweeps.worker import Shared

        for trial in {json.dumps(trial.bundles): trial for trial in waiting}.values():
            checks.check_capacity(trial.bundles, f"trial {trial.name}")
        stack.callback(folders.claim(folder).release)
        resuming = folders.check_usable(folder, folders.SWEEP, resume)
        if joined := bool(address) or len(checks.live_nodes()) > 1:
            checks.check_shared(folder)
        if not resuming:
            manifest.write(folder)
        stack.callback(_write_table, folder)
        for trial in waiting:
            recovery.reopen(folder / trial.name)
        search = Search.model_validate(manifest.search) if manifest.search else None
        # Nodes share no home folder, so without a cache of the user's choosing they use the sweep's.
        kept = (
            folder / "cache" if joined and not os.environ.get(cache.VARIABLE) else cache.folder().absolute()
        )
        copies = manifest.copy_inputs(folder)
        shared = Shared(folder, manifest.trials, search, world, manifest.inputs, copies, kept)
        settle(shared, manifest.trial_seconds, show_progress)


def _check_resumable(trial: Trial, folder: Path) -> None:
    """Making its plan also loads the plug-ins that the workers are sent."""
    settings = make_plan(trial.settings).settings
    lone.check_resumable(folder, inputs.Provenance(settings, inputs.fingerprints(settings)))


def _write_table(folder: Path) -> None:
    table.write_csv(table.collect(folder), folder / folders.TABLE)
