"""Hands a sweep's unsettled runs to Ray Tune until each has a result or an error, or has been lost too often."""

import logging
import os
from itertools import chain
from typing import Any
from unittest.mock import patch

from ray import tune
from ray.tune.schedulers import ASHAScheduler, MedianStoppingRule

from testbed import interrupts
from testbed.launcher import is_embedded
from testbed.storage.scratch import scratch_folder
from testbed.sweeps.feeder import Feeder, Grow, planned_cpus
from testbed.sweeps.ranking import RUNGS
from testbed.sweeps.roster import Roster
from testbed.sweeps.spec import Scheduler
from testbed.sweeps.watcher import Patrol, Watcher
from testbed.sweeps.worker import Shared, Worker

RETRIES = 3
"""After the loss of a worker, an attacker's actor or a node."""
CLUSTER_PENDING = 200
"""Tune trials that may wait for a worker at once. They are what a cluster sees when it decides to grow."""
SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # Each run writes its own curves.
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # A scheduler hears a score only at a rung.
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "inf",  # The watcher says what a trial waits for.
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S_AUTOSCALER": "inf",
}
SNAPSHOTS = logging.getLogger("ray.tune.execution.experiment_state")
"""Tune's own state is never read, so a failure to store it is no news."""


def settle(shared: Shared, roster: Roster, patrol: Patrol, grow: Grow | None) -> None:
    """`grow` is called whenever all runs are settled, until it adds none."""
    feeder = Feeder(shared, roster, grow)
    if scheduler := shared.search and shared.search.scheduler:
        searched = [n for n in sorted(roster.waiting - roster.given_up) if shared.trials[n].searched]
        _tune(Feeder(shared, roster, None).offer(_alone(searched), scheduled=True), patrol, scheduler)
    while roster.waiting or feeder.grow():
        _tune(feeder.offer(feeder.batched()), patrol)
        # A run that kills its process takes its batch down with it, so the others get a trial of their own.
        _tune(Feeder(feeder.shared, roster, None).offer(_alone(sorted(roster.waiting))), patrol)
        if roster.waiting:
            patrol(True)  # It may be a node's fault.
        for number in sorted(roster.waiting):
            roster.fail(number, f"Its process was lost {RETRIES + 1} times in a row\n")


def _alone(numbers: list[int]) -> list[list[int]]:
    return [[number] for number in numbers]


def _tune(feeder: Feeder, patrol: Patrol, scheduler: Scheduler | None = None) -> None:
    if not feeder.roster.waiting.intersection(chain(*feeder.batches)):
        return
    watcher = Watcher(feeder.roster, feeder.batches, feeder.shared.limit, patrol)
    pending = max(2 * planned_cpus(), 0 if is_embedded() else CLUSTER_PENDING)
    try:
        with (
            patch.dict(os.environ, SETTINGS, TUNE_MAX_PENDING_TRIALS_PG=str(pending)),
            patch.object(SNAPSHOTS, "disabled", True),
            scratch_folder() as scratch,
            interrupts.deferred(),
        ):
            tune.run(
                tune.with_resources(Worker, lambda config: tune.PlacementGroupFactory(config["bundles"])),
                search_alg=feeder,
                num_samples=-1,
                stop=_Halt(watcher, feeder),
                scheduler=scheduler and _scheduler(scheduler),
                callbacks=[watcher],
                reuse_actors=True,
                max_failures=RETRIES,
                raise_on_failed_trial=False,
                name="sweep",
                trial_dirname_creator=lambda trial: trial.trial_id,
                storage_path=str(scratch),
                verbose=0,
            )
    finally:
        watcher.dismiss(saving=False)
    interrupts.raise_if_asked()
    if watcher.halt:
        raise watcher.halt


def _scheduler(spec: Scheduler) -> Any:
    common = {
        "time_attr": "rung",
        "metric": "score",
        "mode": "min",
        "grace_period": max(1, round(RUNGS * spec.grace)),
    }
    if spec.name == "median":
        return MedianStoppingRule(**common)
    return ASHAScheduler(max_t=RUNGS, reduction_factor=spec.reduction_factor, **common)


class _Halt(tune.Stopper):
    """Ends the sweep after an interrupt, or a fault that is no single run's. Tune then has each worker save its run."""

    def __init__(self, watcher: Watcher, feeder: Feeder) -> None:
        self._watcher, self._feeder = watcher, feeder

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        """Tune would end a worker that no trial waits for, so an idle trial goes on while the sweep may grow."""
        return result.get("idle", False) and (not self._feeder.may_grow or self._watcher.worker_wanted())

    def stop_all(self) -> bool:
        if stopping := self._watcher.must_stop():
            self._watcher.dismiss(saving=True)
        return stopping
